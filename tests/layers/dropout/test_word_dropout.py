import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_hidden as kh


def ones(words=50, **options):
    return keras.layers.Embedding(words, 2, embeddings_initializer="ones", **options)


def test_a_word_is_dropped_throughout_a_sequence_and_independently_of_others():
    ids = np.tile(np.arange(50), (2000, 2))
    y = np.array(kh.layers.WordDropout(ones(), 0.2)(ids, training=True))
    np.testing.assert_array_equal(y[:, :50], y[:, 50:])
    np.testing.assert_allclose(np.unique(y), [0, 1.25])
    dropped = y[:, :50, 0] == 0
    np.testing.assert_allclose(dropped.mean(0), 0.2, atol=0.04)
    np.testing.assert_allclose(np.corrcoef(dropped.T), np.eye(50), atol=0.1)


@pytest.mark.parametrize("shape", [(6,), (6, 3, 4)])
def test_ids_may_have_any_rank(shape):
    y = kh.layers.WordDropout(ones(), 0.5)(np.ones(shape, "int64"), training=True)
    assert y.shape == (*shape, 2)
    assert all(len(np.unique(example)) == 1 for example in np.array(y))


@pytest.mark.parametrize("training", [True, False])
def test_the_padding_mask_passes_and_dropped_words_stay_steps(training):
    ids = np.array([[4, 9, 0], [3, 0, 0]])
    y = kh.layers.WordDropout(ones(mask_zero=True), 0.9)(ids, training=training)
    np.testing.assert_array_equal(y._keras_mask, ids != 0)


def test_only_kept_words_of_the_given_embedding_get_a_gradient():
    embedding = ones()
    with tf.GradientTape() as tape:
        y = kh.layers.WordDropout(embedding, 0.5)(np.arange(50)[None], training=True)
    gradient = tape.gradient(y, embedding.trainable_weights[0])
    np.testing.assert_array_equal(tf.convert_to_tensor(gradient), y[0])


def test_float_ids_are_not_rounded_under_mixed_precision():
    embedding = keras.layers.Embedding(5000, 2, dtype="mixed_float16")
    layer = kh.layers.WordDropout(embedding, 0.5, dtype="mixed_float16")
    y = layer(np.array([[4097.0]], "float32"))
    np.testing.assert_array_equal(
        y[0, 0], embedding.get_weights()[0][4097].astype("f2")
    )


def test_it_takes_a_wrapped_embedding():
    wrapped = kh.layers.SpectralNormalization(ones(mask_zero=True))
    ids = keras.Input((None,), dtype="int32")
    model = keras.Model(ids, kh.layers.WordDropout(wrapped, 0.5)(ids))
    y = model(np.array([[1, 2, 0]]))
    np.testing.assert_allclose(y, np.full((1, 3, 2), 0.1), rtol=1e-5)
    np.testing.assert_array_equal(y._keras_mask, [[True, True, False]])
