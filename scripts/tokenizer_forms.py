"""Save a small tokenizer in each form that people have, with transformers' answers.

python scripts/tokenizer_forms.py > internal/bpe/testdata/forms.jsonl
"""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, pre_tokenizers, processors
from transformers import AutoTokenizer, GPT2Tokenizer, PreTrainedTokenizerFast

Files = dict[str, str]

END = "<|endoftext|>"
MERGES = [
    "Ġ t",
    "h e",
    "Ġt he",
    "# #",
    "## #",
    "b c",
    "a b",
    "ab c",
    "Ġ Ġ",
    "i n",
    "Ġ a",
    '" \\',
    "Ã ©",
]
TEXTS = [
    "the abc ab ### the",
    ' in  the café "\\',
    f"a{END}the {END} the",
    "<pad>in <user><user>:the<user",
    "a  <left>  the  <right>  <left>the",
    "word words sword, word_ (word) éword",
    "abcde bcdef <s>the</s> naïve",
    "",
]


def small(**settings: Any) -> Any:
    merges = [tuple(merge.split(" ")) for merge in MERGES]
    spellings = [
        *sorted(pre_tokenizers.ByteLevel.alphabet()),
        *map("".join, merges),
        END,
    ]
    vocabulary = {spelling: i for i, spelling in enumerate(spellings)}
    return GPT2Tokenizer(vocab=vocabulary, merges=merges, **settings)  # type: ignore[arg-type]


def extended(**settings: Any) -> Any:
    tokenizer = small(**settings)
    tokenizer.add_special_tokens(
        {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
    )
    tokenizer.add_tokens(["<user>", "<user>:", "naïve", "abcd", "in"])
    tokenizer.add_tokens(
        [AddedToken("<left>", lstrip=True), AddedToken("<right>", rstrip=True)]
    )
    tokenizer.add_tokens(
        [AddedToken("word", single_word=True), AddedToken("cde", normalized=False)]
    )
    return tokenizer


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def saved(tokenizer: Any) -> Files:
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        return {
            p.name: compact(json.loads(p.read_bytes()))
            for p in sorted(Path(folder).iterdir())
        }


def split_files() -> Files:
    with tempfile.TemporaryDirectory() as folder:
        paths = map(Path, small().backend_tokenizer.model.save(folder))
        return {path.name: path.read_text(encoding="utf-8") for path in paths}


def forms() -> Iterator[tuple[str, Files]]:
    yield "tokenizer.json", saved(small())
    yield "vocab.json and merges.txt", split_files()
    yield "added tokens", saved(extended())
    yield "prefix space", saved(extended(add_prefix_space=True))
    yield "leading start token", saved(small(add_bos_token=True))

    old = json.loads(saved(small())["tokenizer.json"])
    del old["model"]["type"]
    old["model"]["merges"] = MERGES
    yield "merges as strings, with no model type", {"tokenizer.json": compact(old)}

    backend = Tokenizer.from_str(small().backend_tokenizer.to_str())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    yield (
        "GPT-2's class overrides the file's prefix space",
        {"tokenizer.json": backend.to_str()},
    )
    backend.pre_tokenizer = pre_tokenizers.Sequence([backend.pre_tokenizer])
    backend.add_special_tokens(["<s>"])
    backend.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", backend.token_to_id("<s>"))]
    )
    yield (
        "generic class",
        saved(PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=END)),
    )

    size = len(small())
    older_files = {
        "added_tokens.json": {
            "<user>": size + 1,
            "<pad>": size,
            "</s>": size + 2,
            "<s>": size + 3,
        },
        "special_tokens_map.json": {
            "pad_token": "<pad>",
            "eos_token": {"content": "</s>", "lstrip": False, "rstrip": False},
        },
        "tokenizer_config.json": {
            "add_prefix_space": True,
            "add_bos_token": True,
            "mask_token": None,
            "additional_special_tokens": ["<user>"],
        },
    }
    yield (
        "added_tokens.json",
        split_files() | {k: compact(v) for k, v in older_files.items()},
    )

    added = {
        i: token.__getstate__() for i, token in extended().added_tokens_decoder.items()
    }
    settings = {"added_tokens_decoder": added, "eos_token": "</s>"}
    yield (
        "added_tokens_decoder",
        split_files() | {"tokenizer_config.json": compact(settings)},
    )


def answers(files: Files) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in (files | {"config.json": '{"model_type": "gpt2"}'}).items():
            Path(folder, name).write_text(text, encoding="utf-8")
        tokenizer: Any = AutoTokenizer.from_pretrained(folder)
    cases = [
        {
            "text": text,
            "plain": tokenizer.encode(
                text, add_special_tokens=False, split_special_tokens=True
            ),
            "special": tokenizer.encode(text, add_special_tokens=False),
        }
        for text in TEXTS
    ]
    return {
        "size": len(tokenizer),
        "start": tokenizer.bos_token_id,
        "end": tokenizer.eos_token_id,
        "lead": next(iter(tokenizer.encode("")), None),
        "cases": cases,
    }


if __name__ == "__main__":
    for form, contents in forms():
        print(compact({"name": form, **answers(contents), "files": contents}))
