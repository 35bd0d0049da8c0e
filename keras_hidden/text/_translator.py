"""A Hugging Face translation model, and pieces of text that it can take."""

import os
import random
import re
from collections.abc import Sequence
from typing import Any

from keras_hidden._core import checks, devices, lazy

_PURPOSE = "Translating with a Hugging Face model"
# Translation models read 512 tokens, and drop what they cannot hold.
_LONGEST = 400

_BREAK = re.compile(
    r"""[.!?…।؟]["'”»)\]]*(\s+)|[。\uff01\uff1f][」』”]*(\s*)|(\n\s*)"""
)
# Initials, "U.S.", "Dr." and "Mrs.".
_ABBREVIATION = re.compile(r"(?:\b[^\W\d]|\b[A-Z][a-z]|\bMrs|\bProf)\.$")


def _sentences(text: str) -> list[str]:
    starts = [0]
    for match in _BREAK.finditer(text):
        before = text[max(0, match.start() - 5) : match.start() + 1]
        after = text[match.end() : match.end() + 1]
        if "\n" in match[0] or not (after.islower() or _ABBREVIATION.search(before)):
            starts.append(match.end())
    return [text[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)]


def split_text(text: str) -> list[str]:
    """Pieces that join up to `text`: sentences, with overlong ones cut at spaces."""
    pieces = []
    for sentence in _sentences(text):
        start = 0
        while len(sentence) - start > _LONGEST:
            end = sentence.rfind(" ", start, start + _LONGEST) + 1 or start + _LONGEST
            pieces.append(sentence[start:end])
            start = end
        pieces.append(sentence[start:])
    return pieces


class Translator:
    """Translates a batch of sentences by sampling from a sequence-to-sequence model.

    Args:
        model: The model's name on the Hugging Face Hub, or its folder.
        prefix: What goes before each sentence, such as T5's
            `"translate English to German: "` or a multilingual OPUS-MT's `">>fra<< "`.
        temperature: The sampling temperature. Higher is more varied and less faithful.
        device: A PyTorch device; by default a GPU, unless Keras's backend would take
            all of its memory. `TF_FORCE_GPU_ALLOW_GROWTH=true`, or on JAX
            `XLA_PYTHON_CLIENT_PREALLOCATE=false`, makes it share.

    Example:
        >>> prefix = "translate English to German: "
        >>> there = kh.text.Translator(  # doctest: +SKIP
        ...     "google/flan-t5-small", prefix=prefix
        ... )
    """

    def __init__(
        self,
        model: str | os.PathLike,
        *,
        prefix: str = "",
        temperature: float = 0.8,
        device: str | None = None,
    ) -> None:
        if not isinstance(model, str | os.PathLike):
            raise checks.invalid("model", "the name or the folder of a model", model)
        if not isinstance(prefix, str):
            raise checks.invalid("prefix", "a string", prefix)
        self.model, self.prefix = os.fspath(model), prefix
        self.temperature = checks.positive("temperature", temperature)
        torch = lazy.require("torch", "translation", _PURPOSE)
        library = lazy.require("transformers", "translation", _PURPOSE)
        if device is None:
            may_use_gpu = torch.cuda.is_available() and devices.shares_gpu_memory()
            device = "cuda" if may_use_gpu else "cpu"
        self._tokenizer = library.AutoTokenizer.from_pretrained(self.model)
        network = library.AutoModelForSeq2SeqLM.from_pretrained(self.model)
        self._network = network.to(device).eval()
        # Each call sets its own limit.
        network.generation_config.max_length = None

    def __repr__(self) -> str:
        options = f"prefix={self.prefix!r}, temperature={self.temperature}"
        return f"Translator({self.model!r}, {options})"

    def __call__(self, sentences: Sequence[str], seed: int | None = None) -> list[str]:
        """One translation per sentence. PyTorch's own generators are not used."""
        if isinstance(sentences, str):
            raise checks.invalid("sentences", "a list of strings", sentences)
        if len(sentences) == 0:
            return []
        texts = [self.prefix + sentence for sentence in sentences]
        inputs = self._tokenizer(texts, return_tensors="pt", padding=True)
        length, room = inputs["input_ids"].shape[1], self._tokenizer.model_max_length
        if length > room:
            raise ValueError(
                f"A sentence has {length} tokens, but {self.model} reads {room}. "
                f"BackTranslation cuts texts into pieces of {_LONGEST} "
                "characters at most."
            )
        device = self._network.device
        torch = lazy.require("torch", "translation", _PURPOSE)
        generator = torch.Generator(device)
        generator.manual_seed(random.getrandbits(32) if seed is None else seed)

        def add_noise(ids: Any, scores: Any) -> Any:
            """With Gumbel noise, the best token is a sample from the softmax."""
            uniform = torch.rand(scores.shape, generator=generator, device=device)
            return scores / self.temperature - (-uniform.log()).log()

        # `generate` itself can sample only from the generator that all threads share.
        ids = self._network.generate(
            **inputs.to(device),
            do_sample=False,
            num_beams=1,
            logits_processor=[add_noise],
            max_new_tokens=min(3 * length + 16, room - 1),
        )
        return self._tokenizer.batch_decode(ids, skip_special_tokens=True)
