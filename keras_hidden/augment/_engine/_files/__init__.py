"""The way from image files, or from encoded images, to a batch of pixels."""
