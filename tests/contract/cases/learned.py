import functools

import keras
import numpy as np

from keras_hidden import advice, augment, callbacks, search, training
from tests.contract.kinds import CallbackCase, Case, WrapperCase

OFF, ON = (augment.Policy([[("Invert", p, None)]]) for p in (0.0, 1.0))
HUGE = 10**12
FEW = {"ops": ["Invert", "Rotate"], "seed": 0}


def classifier(activation="softmax"):
    stages = [keras.layers.Flatten(), keras.layers.Dense(2, activation)]
    return keras.Sequential([keras.Input((8, 8, 3)), *stages])


def around(kind, *arguments, **options):
    return lambda: kind(classifier(), *arguments, **options)


def uda_data(trainer, x, y):
    noise = augment.GaussianNoise(9.0, seed=0)
    return trainer.stream((x[:4], y[:4]), x, noise, batch_size=4, ratio=2, seed=0), None


def uda_stream(x=((1.0,),), **options):
    x = np.array(x)
    return lambda: training.UDA(classifier()).stream((x, [0]), x, **options)


@keras.saving.register_keras_serializable(package="tests")
def mirror(image):
    return image[:, ::-1]


@functools.cache
def replayed():
    return augment.AutoAugment()


def ends_on_the_last_policy(model, x, history):
    assert replayed().policy == ON
    replayed.cache_clear()


CASES = [
    WrapperCase(
        export="training.ISDA",
        make=training.ISDA,
        portable=True,
        refusals=[(around(training.ISDA, -1), "strength=-1")],
    ),
    WrapperCase(
        export="training.UncertaintySampling",
        make=lambda model: training.UncertaintySampling(
            model, then=augment.RandomFlip(), **FEW
        ),
        refusals=[
            (around(training.UncertaintySampling, 4, 4), "nothing to choose"),
            (around(training.UncertaintySampling, HUGE), "2 to 1024.*candidates="),
            (around(training.UncertaintySampling, num_ops=HUGE), "to 16.*num_ops="),
            (around(training.UncertaintySampling, warmup_steps=-1), "warmup_steps=-1"),
            (around(training.UncertaintySampling, ops=["Rotat"]), "mean 'Rotate'"),
            (
                around(training.UncertaintySampling, then=augment.RandomCrop(4)),
                "validation images skip it",
            ),
        ],
    ),
    WrapperCase(
        export="training.AdversarialAutoAugment",
        make=lambda model: training.AdversarialAutoAugment(model, **FEW),
        refusals=[
            (around(training.AdversarialAutoAugment, 1), "policies=1"),
            (around(training.AdversarialAutoAugment, HUGE), "to 1024.*policies="),
            (
                lambda: training.AdversarialAutoAugment(training.ISDA(classifier())),
                "do not combine",
            ),
        ],
    ),
    WrapperCase(
        export="training.SmartAugmentation",
        make=lambda model: training.SmartAugmentation(model, seed=0),
        portable=True,
        refusals=[
            (
                around(
                    training.SmartAugmentation,
                    keras.Sequential([keras.layers.Dense(1)]),
                ),
                "`blender` must turn",
            ),
            (around(training.SmartAugmentation, sources=HUGE), "to 64.*sources="),
        ],
    ),
    WrapperCase(
        export="training.GMCEM",
        make=lambda model: training.GMCEM(model, seed=0),
        refusals=[
            (around(training.GMCEM, None, classifier("sigmoid")), "without a sigmoid"),
            (lambda: training.GMCEM(classifier()).generate([2]), "from 0 to 1"),
            (lambda: training.GMCEM(classifier()).generate(range(HUGE)), "a million"),
            (around(training.GMCEM, noise=HUGE), "to 10000.*noise="),
            (around(training.GMCEM, discriminator_optimizer=0.01), "a Keras optimizer"),
        ],
    ),
    WrapperCase(
        export="training.UDA",
        make=lambda model: training.UDA(model, confidence=0, annealing="log"),
        feed=uda_data,
        portable=True,
        refusals=[
            (around(training.UDA, annealing="linar"), "mean 'linear'"),
            (uda_stream(ratio=HUGE), "to 10000.*ratio="),
            (uda_stream(then=augment.MixUp()), "`then` must be.*mixes no"),
            (uda_stream(then=keras.layers.ReLU()), "`then` must be a `kh.augment`"),
            (uda_stream(["a"], then=augment.RandomFlip()), "left out for text"),
        ],
    ),
    WrapperCase(
        export="training.TANDA",
        make=lambda model: training.TANDA([mirror, augment.Cutout(2)], 2, seed=0),
        wraps=False,
        refusals=[
            (lambda: training.TANDA([mirror]), "two or more"),
            (lambda: training.TANDA([mirror] * 10**5), "at most 1000"),
            (lambda: training.TANDA([mirror] * 2, HUGE), "to 100.*length="),
            (
                lambda: training.TANDA([mirror] * 2, sequences=HUGE),
                "to 100.*sequences=",
            ),
            (
                lambda: training.TANDA([mirror] * 2, distance_layer=0.5),
                "a layer's name",
            ),
            (
                lambda: training.TANDA(
                    [mirror] * 2, discriminator=classifier(None), distance_layer="last"
                ),
                "distance_layer='last'. Its layers are",
            ),
            (lambda: training.TANDA([mirror, mirror]).augmenter(), "`fit` first"),
        ],
    ),
    WrapperCase(
        export="training.CycleGAN",
        make=lambda model: training.CycleGAN(),
        wraps=False,
        feed=lambda gan, x, y: (x, 255 - x),
        refusals=[
            (lambda: training.CycleGAN("unet"), "`forward` must be a Keras"),
            (lambda: training.CycleGAN().build((None, 8, HUGE, 3)), "1 to 65536"),
        ],
    ),
    CallbackCase(
        export="callbacks.PolicyReplay",
        make=lambda x: callbacks.PolicyReplay(
            augment.PolicySchedule([OFF, OFF, ON, ON]), replayed()
        ),
        layers=lambda: [keras.layers.Dense(2)],
        reference=ends_on_the_last_policy,
        refusals=[(lambda: callbacks.PolicyReplay(ON), "needs no callback")],
    ),
]
# These take too long to run twice here; tests/search and tests/advice have results.
CASES += [
    Case(
        export="compare",
        refusals=[
            (lambda: search.compare(classifier(), None, {}), "a function that"),
            (lambda: search.compare(classifier, None, [ON]), "a dict by name"),
            (lambda: search.compare(classifier, None, {}, seeds=0), "seeds=0"),
        ],
    ),
    Case(
        export="improve",
        refusals=[
            (lambda: advice.improve(classifier(), None), "a function that"),
            (lambda: advice.improve(classifier, None, trials=5), "trials=5"),
        ],
    ),
]
CASES += [
    Case(
        export=f"search.{function.__name__}",
        refusals=[
            (lambda f=function: f(classifier(), None), "a function that"),
            (lambda f=function: f(classifier, np.ones(3)), "images, labels"),
            (lambda f=function: f(classifier, None, trials=0), "trials=0"),
            (lambda f=function: f(classifier, None, trials=10**12), "trials=10+"),
        ],
    )
    for function in (
        search.auto_augment,
        search.fast_auto_augment,
        search.population_based_augment,
    )
]
