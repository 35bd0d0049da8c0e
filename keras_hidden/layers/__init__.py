"""Normalization, dropout, recurrent and residual layers, and wrappers for Keras's."""

from keras_hidden.layers._dropout._drop_block import DropBlock
from keras_hidden.layers._dropout._max_pooling_dropout import (
    MaxPoolingDropout1D,
    MaxPoolingDropout2D,
    MaxPoolingDropout3D,
)
from keras_hidden.layers._dropout._scheduled_dropout import ScheduledDropout
from keras_hidden.layers._dropout._word_dropout import WordDropout
from keras_hidden.layers._normalization._batch_instance_normalization import (
    BatchInstanceNormalization,
)
from keras_hidden.layers._normalization._batch_renormalization import (
    BatchRenormalization,
)
from keras_hidden.layers._normalization._graph_norm import GraphNorm
from keras_hidden.layers._normalization._instance_normalization import (
    InstanceNormalization,
)
from keras_hidden.layers._normalization._mean_only_batch_normalization import (
    MeanOnlyBatchNormalization,
)
from keras_hidden.layers._normalization._scale_norm import ScaleNorm
from keras_hidden.layers._normalization._switchable_normalization import (
    SwitchableNormalization,
)
from keras_hidden.layers._recurrent._gru import GRU, GRUCell
from keras_hidden.layers._recurrent._lstm import LSTM, LSTMCell
from keras_hidden.layers._recurrent._scheduled import (
    with_scheduled_dropout as with_scheduled_dropout,
)
from keras_hidden.layers._residual._fixup_block import FixupBlock
from keras_hidden.layers._residual._layer_scale import LayerScale
from keras_hidden.layers._residual._scalars import ScalarBias, ScalarMultiplier
from keras_hidden.layers._residual._stochastic_depth import StochasticDepth
from keras_hidden.layers._wrappers._contractive_penalty import ContractivePenalty
from keras_hidden.layers._wrappers._drop_connect import DropConnect
from keras_hidden.layers._wrappers._shakeout import Shakeout
from keras_hidden.layers._wrappers._spectral_normalization import SpectralNormalization
from keras_hidden.layers._wrappers._weight_normalization import WeightNormalization

__all__ = [
    "GRU",
    "LSTM",
    "BatchInstanceNormalization",
    "BatchRenormalization",
    "ContractivePenalty",
    "DropBlock",
    "DropConnect",
    "FixupBlock",
    "GRUCell",
    "GraphNorm",
    "InstanceNormalization",
    "LSTMCell",
    "LayerScale",
    "MaxPoolingDropout1D",
    "MaxPoolingDropout2D",
    "MaxPoolingDropout3D",
    "MeanOnlyBatchNormalization",
    "ScalarBias",
    "ScalarMultiplier",
    "ScaleNorm",
    "ScheduledDropout",
    "Shakeout",
    "SpectralNormalization",
    "StochasticDepth",
    "SwitchableNormalization",
    "WeightNormalization",
    "WordDropout",
]
