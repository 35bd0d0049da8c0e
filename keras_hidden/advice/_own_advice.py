"""Advice where the survey's table has none, or where our runs found better."""

from keras_hidden.advice._guideline import Cell

TRANSFORMER = {
    "vanishing_gradient": Cell(
        "Normalization before each branch, and LayerScale after it",
        "The shortcuts then carry the gradient to the first block untouched, and each "
        "block starts close to the identity. This is for training from scratch: leave "
        "a pretrained transformer as it is. We have not measured it.",
        """
        blocks = [Block(layer_scale=0.1) for _ in range(2)]
        pool = [layers.LayerNormalization(), layers.GlobalAveragePooling1D()]
        model = classifier(*blocks, *pool)
        model.fit(x, y)
        """,
    ),
    "slow_learning": Cell(
        "Layer normalization before each branch, and a warm-up",
        "A transformer has its normalization already, and stalls if its first steps "
        "are too large, most of all where it normalizes after the residual sums. To "
        "fine-tune, aim for a rate of about 3e-5. We have not measured it.",
        """
        steps = 1000  # In the whole run.
        rate = keras.optimizers.schedules.CosineDecay(
            0.0, steps - steps // 10, warmup_target=3e-4, warmup_steps=steps // 10
        )
        optimizer = keras.optimizers.AdamW(rate, global_clipnorm=1.0)
        model.compile(optimizer, model.loss)  # Add your metrics.
        model.fit(x, y)
        """,
    ),
}

SHIFTS = Cell(
    "Random shifts",
    "A picture that has moved a little keeps its class. Unlike flips, shifts also suit "
    "digits and letters. For photographs, `kh.augment.RandAugment` adds more. Masks "
    "and boxes must move too, so name them in `roles=`.",
    """
    size = x.shape[1:3]
    shift = kh.augment.RandomCrop(size, padding=max(1, size[0] // 8), border="reflect")
    model.fit(shift.stream((x, y), shuffle=True), shuffle=False)
    """,
)
NOISE = Cell(
    "Noise injection",
    "Measurements that differ a little should get the same answer, be it a class or a "
    "forecast. The noise goes by the feature that varies least, so it does most "
    "for features of one scale.",
    """
    noise = kh.augment.GaussianNoise(0.5 * float(x.std((0, 1)).min()))
    model.fit(noise.stream((x, y), shuffle=True), shuffle=False)
    """,
)
CLASS_WEIGHTS = Cell(
    "Class weights",
    "Each class then counts alike in the loss, whatever the data is. More of a rare "
    "class is found, at the price of false alarms and of probabilities that overrate "
    "it. In our runs on tables this did more than SMOTE.",
    """
    classes, counts = np.unique(y, return_counts=True)  # Of class ids.
    weights = dict(zip(classes.tolist(), counts.mean() / counts))
    model.fit(x, y, class_weight=weights)
    """,
)
TEMPERATURE = Cell(
    "Temperature scaling",
    "One number, fitted after training, makes a classifier about as sure as it is "
    "right. Its predicted classes stay the same.",
    """
    half = len(x) // 2
    model.fit(x[:half], y[:half])
    calibrated = kh.uncertainty.calibrate(model, (x[half:], y[half:]))  # Held out.
    """,
)
MC_DROP_CONNECT = Cell(
    "MC-DropConnect",
    "This model has no place for dropout. Predicting many times with random weights "
    "dropped also gives a spread that shows where it is guessing.",
    """
    model = kh.retrofit.wrap(model, kh.layers.DropConnect)
    model.fit(x, y)
    result = kh.uncertainty.mc_predict(model, x)  # .mean, .variance
    """,
)


def regularization(kind: str | None, adds_dropout: bool) -> Cell:
    reason = (
        "Small weights, and units that cannot rely on each other, keep a net from "
        "learning its examples by heart. In our runs on small nets that lowered the "
        "held-out loss far more than the error rate. A penalty also wears pretrained "
        "weights down, so freeze those first."
    )
    if kind == "text":
        reason += (
            " EDA and word dropout gained nothing there, and back-translation by a "
            "weak model did harm. With little text, start from a pretrained model."
        )
    penalty = f"keras.regularizers.L2({'3e-3' if adds_dropout else '1e-3'})"
    line = f"model = kh.retrofit.add_regularizer(model, {penalty})"
    code = _lines(adds_dropout, line, "model.fit(x, y)")
    if adds_dropout:
        return Cell("Dropout and an L2 penalty", reason, code)
    reason += " This model has dropout already, or no place for it."
    return Cell("An L2 penalty", reason, code)


def mc_dropout(adds_dropout: bool) -> Cell:
    return Cell(
        "MC-Dropout",
        "Predicting many times with dropout on gives a better-calibrated mean, and a "
        "spread that shows where the model is guessing. It suits any kind of data.",
        _lines(
            adds_dropout,
            "model.fit(x, y)",
            "result = kh.uncertainty.mc_predict(model, x)  # .mean, .variance",
        ),
    )


def _lines(adds_dropout: bool, *lines: str) -> str:
    dropout = ["model = kh.retrofit.add_dropout(model, 0.5)"] if adds_dropout else []
    return "\n".join(["", *dropout, *lines, ""])
