"""What several of the techniques build on."""
