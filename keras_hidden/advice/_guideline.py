"""The survey's table from problem and architecture to technique, with our code."""

from typing import NamedTuple


class Cell(NamedTuple):
    """A piece of advice. Its code follows the start of a script from `_stand_ins`."""

    technique: str
    reason: str
    code: str


SOLUTIONS = {
    "vanishing_gradient": "Initialization",
    "slow_learning": "Normalization",
    "too_little_data": "Data augmentation",
    "overfitting": "Regularization",
    "high_uncertainty": "Robustness",
}

CELLS = {
    ("vanishing_gradient", "dense"): Cell(
        "He initialization",
        "A ReLU halves the signal's power, and Keras's default initializer does not "
        "make up for that, so it fades with each layer. He's doubles the variance.",
        """
        model = classifier(*[layers.Dense(64, "relu") for _ in range(20)])
        kh.prefit.reinitialize(model)  # He before each ReLU, in place.
        model.fit(x, y)
        """,
    ),
    ("vanishing_gradient", "convolutional"): Cell(
        "Fixup for residual nets, otherwise data-dependent initialization",
        "Each residual block adds to the signal, and Fixup scales the branches by "
        "their number. In other nets, Krähenbühl's method measures the scales on your "
        "data.",
        """
        blocks = [kh.layers.FixupBlock(8, num_branches=4) for _ in range(4)]
        stem = layers.Conv2D(8, 3, activation="relu")
        model = classifier(stem, *blocks, layers.GlobalAveragePooling2D())
        model.fit(x, y)

        stack = [layers.Conv2D(8, 3, activation="relu") for _ in range(4)]
        plain = classifier(*stack, layers.Flatten())
        kh.prefit.data_dependent(plain, x)
        """,
    ),
    ("vanishing_gradient", "recurrent"): Cell(
        "A positive-definite recurrent kernel, for ReLU RNNs",
        "The recurrent kernel is applied at every step. With one eigenvalue of 1 and "
        "the others below it, the state neither explodes nor oscillates. For an LSTM "
        "or a GRU, Keras's orthogonal default serves.",
        """
        start = kh.initializers.PositiveDefinite()
        model = classifier(layers.SimpleRNN(32, "relu", recurrent_initializer=start))
        model.fit(x, y)
        """,
    ),
    ("slow_learning", "dense"): Cell(
        "Batch normalization",
        "It keeps each unit's input on one scale, which allows a higher learning rate. "
        "It needs batches of about 16 or more.",
        """
        dense = layers.Dense(64, use_bias=False)
        model = classifier(dense, layers.BatchNormalization(), layers.ReLU())
        model.fit(x, y)
        """,
    ),
    ("slow_learning", "convolutional"): Cell(
        "Group normalization, or weight normalization if that costs too much time",
        "Large inputs force small batches, and neither depends on the batch. Both are "
        "for training from scratch. To fine-tune a net with trained batch "
        "normalization, keep that, and call `kh.retrofit.freeze_batch_norm`.",
        """
        convolution, norm = layers.Conv2D(16, 3), layers.GroupNormalization(8)
        model = classifier(convolution, norm, layers.ReLU(), layers.Flatten())
        model.fit(x, y)

        convolution = layers.Conv2D(16, 3, activation="relu")
        plain = classifier(convolution, layers.Flatten())
        cheaper = kh.retrofit.wrap(plain, kh.layers.WeightNormalization)
        kh.prefit.weight_norm(cheaper, x)
        """,
    ),
    ("slow_learning", "recurrent"): Cell(
        "Layer normalization",
        "Within the cell it steadies the state at every step, with no statistics that "
        "depend on the batch or on the sequence's length. In our runs on short "
        "sequences it was no faster than a plain LSTM.",
        """
        model = classifier(kh.layers.LSTM(32, normalization="layer"))
        model.fit(x, y)
        """,
    ),
    ("too_little_data", "dense"): Cell(
        "Noise injection, and SMOTE for a classifier",
        "Measurements that differ a little should get the same answer, and noise "
        "teaches that. SMOTE fills small classes with points between neighbours. In "
        "our runs on tables, dropout with an L2 penalty did more than noise, and class "
        "weights more than SMOTE.",
        """
        model = classifier(layers.Dense(64, "relu"))
        more = kh.tabular.smote(x, y)  # After you split off the validation data.
        train = kh.augment.GaussianNoise(0.1).stream(more, shuffle=True)
        model.fit(train, shuffle=False)
        """,
    ),
    ("too_little_data", "convolutional"): Cell(
        "Uncertainty-based sampling",
        "Of several random augmentations it trains on the hardest, so it adapts to "
        "your data without a search. In our runs RandAugment did a little better.",
        """
        convolution = layers.Conv2D(16, 3, activation="relu")
        model = classifier(convolution, layers.Flatten())
        trainer = kh.training.UncertaintySampling(model)
        trainer.compile("adam", "sparse_categorical_crossentropy")
        trainer.fit(x, y)
        """,
    ),
    ("too_little_data", "recurrent"): Cell(
        "Back-translation for text, noise injection for other sequences",
        "A round trip through another language changes the wording and keeps the "
        "meaning. For measured sequences, noise does the like. In our runs noise "
        "helped, and a weak translation model did harm.",
        """
        model = classifier(kh.augment.GaussianNoise(0.1), layers.LSTM(32))
        model.fit(x, y)


        def paraphrased(texts, labels):  # It downloads two translation models.
            augment = kh.text.BackTranslation(cache="translations")
            return augment.stream((texts, labels), shuffle=True)
        """,
    ),
    ("overfitting", "dense"): Cell(
        "Standard or Curriculum Dropout",
        "Dropout keeps units from relying on each other. A curriculum starts without "
        "it, so the early epochs are not slowed.",
        """
        model = classifier(layers.Dense(64, "relu"), layers.Dropout(0.5))
        model = kh.retrofit.replace_dropout(model)
        model.fit(x, y, epochs=2, callbacks=[kh.callbacks.CurriculumDropout()])
        """,
    ),
    ("overfitting", "convolutional"): Cell(
        "Spatial or max-pooling dropout",
        "Neighbouring pixels say the same, so dropping single values does little. "
        "These drop whole channels, or the strongest value of a window.",
        """
        convolution = layers.Conv2D(16, 3, activation="relu")
        drops = [layers.SpatialDropout2D(0.1), kh.layers.MaxPoolingDropout2D(rate=0.3)]
        model = classifier(convolution, *drops, layers.Flatten())
        model.fit(x, y)
        """,
    ),
    ("overfitting", "recurrent"): Cell(
        "Recurrent dropout",
        "Semeniuta's form drops only what a step would write, so the memory survives. "
        "In our runs on short texts it did not change the accuracy.",
        """
        method = {"recurrent_dropout_method": "semeniuta"}
        model = classifier(kh.layers.LSTM(32, recurrent_dropout=0.25, **method))
        model.fit(x, y)
        """,
    ),
    ("high_uncertainty", "dense"): Cell(
        "MC-DropConnect",
        "Predicting many times with random weights dropped gives a better-calibrated "
        "mean, and a spread that shows where the model is guessing.",
        """
        model = classifier(layers.Dense(64, "relu"))
        model = kh.retrofit.wrap(model, kh.layers.DropConnect)
        model.fit(x, y)
        result = kh.uncertainty.mc_predict(model, x)  # .mean, .mutual_information
        """,
    ),
    ("high_uncertainty", "convolutional"): Cell(
        "AugMix",
        "Asking for the same prediction on mixtures of augmentations keeps a model "
        "accurate and calibrated under corruptions that it has not seen.",
        """
        convolution = layers.Conv2D(16, 3, activation="relu")
        model = classifier(convolution, layers.Flatten())
        trainer = kh.training.AugMixConsistency(model)
        trainer.compile("adam", "sparse_categorical_crossentropy")
        trainer.fit(x, y)
        """,
    ),
    ("high_uncertainty", "recurrent"): Cell(
        "Variational RNN dropout",
        "With one mask for a whole sequence, each pass is a sample of a network, and "
        "many passes tell how sure the model is.",
        """
        rates = {"dropout": 0.25, "recurrent_dropout": 0.25, "output_dropout": 0.25}
        model = classifier(kh.layers.LSTM(32, **rates))
        model.fit(x, y)
        result = kh.uncertainty.mc_predict(model, x)  # .mean, .mutual_information
        """,
    ),
}
