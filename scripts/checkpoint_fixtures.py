"""Save GPT-2 checkpoints in every form that gptpipe opens, with transformers' answers.

    checkpoint_fixtures.py model/testdata     the small set that is committed
    checkpoint_fixtures.py --all DIR          every container, sharding and type
    checkpoint_fixtures.py --real NAME DIR    a hub model, saved again in each format

`go test ./model -run TestForms -forms DIR` checks gptpipe against a folder.
"""

import argparse
import copy
import itertools
import json
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors.torch
import tokenizers
import torch
import transformers
from huggingface_hub import split_torch_state_dict_into_shards

TEXT = "The weather in the north: naïve then."
SCORED = 36  # log-probabilities kept, from the end of the text
GREEDY = 12
TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
LINEAR = ("c_attn.weight", "c_proj.weight", "c_fc.weight")

Model = Any  # transformers builds its classes lazily, so they have no static types
Tokenizer = Any
State = dict[str, torch.Tensor]


@dataclass
class Form:
    """A checkpoint: its folder, laid over those of the forms that it borrows from."""

    name: str
    over: list[str] = field(default_factory=list)
    text: str = TEXT
    repeat: int = 1
    model: Model = None  # what it holds, where transformers cannot read the files


def small_tokenizer(prefix_space: bool = False) -> Tokenizer:
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator(
        [TEXT], 272, min_frequency=1, special_tokens=["<|endoftext|>"]
    )
    bpe = json.loads(trained.to_str())["model"]
    merges: Any = [tuple(pair) for pair in bpe["merges"]]
    return transformers.GPT2Tokenizer(
        vocab=bpe["vocab"], merges=merges, add_prefix_space=prefix_space
    )


def small_model(kind: Any = transformers.GPT2LMHeadModel, **changes: Any) -> Model:
    """Return a model in which every tensor, and every switch, moves the result."""
    sizes = {
        "vocab_size": 272,
        "n_positions": 48,
        "n_embd": 32,
        "n_head": 2,
        "n_layer": 2,
    }
    rest = {"n_inner": 64, "bos_token_id": 0, "eos_token_id": 0}
    settings: dict[str, Any] = sizes | rest | changes
    model = kind(transformers.GPT2Config(**settings))
    torch.manual_seed(1)
    for name, tensor in model.named_parameters():
        is_gain = tensor.dim() == 1 and name.endswith("weight")
        tensor.normal_(1.0 if is_gain else 0.0, 0.25)
    return model.eval()


def save_torch(state: State, folder: Path, zipped: bool, shard_bytes: int = 0) -> None:
    """Save as transformers did before version 5."""
    folder.mkdir(exist_ok=True)
    split = split_torch_state_dict_into_shards(
        state,
        filename_pattern="pytorch_model{suffix}.bin",
        max_shard_size=shard_bytes or 1 << 40,
    )
    for file, names in split.filename_to_tensors.items():
        shard = {name: state[name] for name in names} if split.is_sharded else state
        torch.save(shard, folder / file, _use_new_zipfile_serialization=zipped)
    if split.is_sharded:
        index = {"metadata": split.metadata, "weight_map": split.tensor_to_filename}
        (folder / "pytorch_model.bin.index.json").write_text(json.dumps(index))


def save_hub(model: Model, root: Path, name: str) -> Form:
    """Save the form that a name such as zip-f16 or legacy-f32-sharded spells out."""
    container, dtype, *sharded = name.split("-")
    model = copy.deepcopy(model).to(TYPES[dtype])
    shard_bytes = model.get_memory_footprint() * 2 // 3 if sharded else 0
    if container == "safetensors":
        model.save_pretrained(root / name, max_shard_size=shard_bytes or 1 << 40)
    else:
        save_torch(model.state_dict(), root / name, container == "zip", shard_bytes)
    return Form(name, ["base"])


def describe_gguf(writer: gguf.GGUFWriter, config: Any, tokenizer: Tokenizer) -> None:
    writer.add_block_count(config.n_layer)
    writer.add_context_length(config.n_positions)
    writer.add_embedding_length(config.n_embd)
    writer.add_feed_forward_length(4 * config.n_embd)  # as llama.cpp, even where wrong
    writer.add_head_count(config.n_head)
    writer.add_layer_norm_eps(config.layer_norm_epsilon)
    ids = range(len(tokenizer))
    kinds = [gguf.TokenType.NORMAL] * len(ids)
    for i, added in tokenizer.added_tokens_decoder.items():
        kinds[i] = gguf.TokenType["CONTROL" if added.special else "USER_DEFINED"]
    padding = [f"[PAD{i}]" for i in range(len(ids), config.vocab_size)]
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(ids)) + padding)
    writer.add_token_types(kinds + [gguf.TokenType.UNUSED] * len(padding))
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(config.bos_token_id)
    writer.add_eos_token_id(config.eos_token_id)


def save_gguf(
    model: Model, tokenizer: Tokenizer, folder: Path, kind: str, head: bool = False
) -> Model:
    """Save as llama.cpp's converter does, and return the model that the file holds."""
    folder.mkdir()
    model = copy.deepcopy(model)
    writer = gguf.GGUFWriter(folder / "model.gguf", "gpt2")
    describe_gguf(writer, model.config, tokenizer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, model.config.n_layer)
    for name, tensor in copy.deepcopy(model).state_dict().items():
        if name == "lm_head.weight" and not head:
            continue
        exact = tensor.dim() == 1 or name.endswith("wpe.weight")
        stored = gguf.GGMLQuantizationType["F32" if exact else kind.upper()]
        rows = tensor.T if name.endswith(LINEAR) else tensor
        data = gguf.quantize(np.ascontiguousarray(rows.numpy()), stored)
        new_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        assert new_name, name
        writer.add_tensor(new_name, data, raw_dtype=stored)
        held = torch.tensor(gguf.dequantize(data, stored))
        model.state_dict()[name].copy_(held.T if name.endswith(LINEAR) else held)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return model


def formats(
    model: Model, tokenizer: Tokenizer, root: Path, names: list[str]
) -> Iterator[Form]:
    tokenizer.save_pretrained(root / "base")
    model.config.save_pretrained(root / "base")
    for name in names:
        container, _, kind = name.partition("-")
        if container == "gguf":
            held = save_gguf(model, tokenizer, root / name, kind, head=kind == "q8_0")
            yield Form(name, model=held)
        else:
            yield save_hub(model, root, name)


def layouts(root: Path) -> Iterator[Form]:
    """Yield the ways in which library versions have named and arranged tensors."""
    model = small_model().half()
    state = model.state_dict()

    # Views of one storage, some column by column and some with gaps; old masks.
    views = model.state_dict()
    pool = torch.zeros(2 * model.num_parameters(), dtype=torch.float16)
    used = 1
    for name, tensor in model.named_parameters():
        gap = 2 if "h.1.attn" in name else 1
        run = pool[used : used + gap * tensor.numel() : gap]
        turned = tensor.dim() == 2 and "h.1" not in name
        view = run.view(tensor.shape[::-1]).T if turned else run.view(tensor.shape)
        views[name] = view.copy_(tensor)
        used += gap * tensor.numel()
    pool.untyped_storage().resize_(2 * used)
    views["lm_head.weight"] = views["transformer.wte.weight"]
    for block, dtype in enumerate((torch.bool, torch.uint8)):
        mask = torch.ones(1, 1, 48, 48).tril().to(dtype)
        views[f"transformer.h.{block}.attn.bias"] = mask
        views[f"transformer.h.{block}.attn.masked_bias"] = torch.tensor(-1e4)
    save_torch(views, root / "zip-views", zipped=True)
    yield Form("zip-views", ["base"])

    old = {name.replace("lm_head.", "lm_head.decoder."): t for name, t in state.items()}
    (root / "legacy-decoder").mkdir()
    torch.save(
        {name: torch.nn.Parameter(t) for name, t in old.items()},
        root / "legacy-decoder/pytorch_model.bin",
        _use_new_zipfile_serialization=False,
    )
    yield Form("legacy-decoder", ["base"])

    model.transformer.save_pretrained(root / "no-prefix")
    yield Form("no-prefix", ["base"])

    # Each tensor has its own type, and the head is the only copy.
    mixed = {n: t.float() if t.dim() == 1 else t.clone() for n, t in state.items()}
    del mixed["transformer.wte.weight"]
    (root / "head-only").mkdir()
    safetensors.torch.save_file(mixed, root / "head-only/model.safetensors")
    yield Form("head-only", ["base"])

    extras = small_model(transformers.GPT2DoubleHeadsModel, add_cross_attention=True)
    extras.half().save_pretrained(root / "extra-heads")
    yield Form("extra-heads", ["base"])

    small_model(tie_word_embeddings=False).half().save_pretrained(root / "untied")
    yield Form("untied", ["base"])
    model.config.save_pretrained(root / "untied-unannounced")
    yield Form("untied-unannounced", ["base", "untied"])


def switches(root: Path) -> Iterator[Form]:
    changes: dict[str, dict[str, Any]] = {
        name: {"activation_function": name}
        for name in ("gelu", "gelu_fast", "gelu_pytorch_tanh", "relu", "silu")
    }
    changes["relu"] |= {"scale_attn_weights": False, "layer_norm_epsilon": 0.01}
    changes["silu"] |= {"scale_attn_by_inverse_layer_idx": True}
    changes["gelu_fast"] |= {"reorder_and_upcast_attn": True}
    for name, change in changes.items():
        small_model(**change).config.save_pretrained(root / name)
        yield Form(name, ["base", "safetensors-f32"])


def vocabularies(root: Path) -> Iterator[Form]:
    """Yield models with added tokens, a padded vocabulary and odd sizes."""
    tokenizer = small_tokenizer()
    tokenizer.add_tokens(["ather in", "ï"])
    tokenizer.add_special_tokens({"pad_token": "<pad>"})
    text = f"<pad>{TEXT}<|endoftext|>"
    model = small_model(vocab_size=320, tie_word_embeddings=False)
    held = save_gguf(model, tokenizer, root / "gguf-extended", "q8_0", head=True)
    yield Form("gguf-extended", text=text, model=(held, tokenizer))

    tokenizer = small_tokenizer(prefix_space=True)
    tokenizer.add_tokens(["ather in"])
    sizes = {
        "vocab_size": 283,
        "n_positions": 2048,
        "n_embd": 21,
        "n_head": 3,
        "n_inner": 37,
    }
    small_model(**sizes).half().save_pretrained(root / "odd-sizes")
    tokenizer.save_pretrained(root / "odd-sizes")
    yield Form("odd-sizes", repeat=2000 // len(tokenizer.encode(TEXT + TEXT)) * 2)


def save_seeds(folder: Path) -> None:
    """Save the smallest models, from which the fuzzers start."""
    sizes = {"vocab_size": 3, "n_positions": 2, "n_layer": 1}
    model = small_model(n_embd=2, n_inner=3, **sizes)
    model.save_pretrained(folder)
    for zipped, protocol in itertools.product((True, False), (2, 4)):
        torch.save(
            model.state_dict(),
            folder / f"{'zip' if zipped else 'legacy'}-protocol{protocol}.bin",
            pickle_protocol=protocol,
            _use_new_zipfile_serialization=zipped,
        )
    kind: Any = transformers.GPT2Tokenizer
    tokenizer = kind(vocab={"a": 0, "aa": 1}, merges=[("a", "a")])
    save_gguf(model, tokenizer, folder / "f16", "f16", head=True)
    wide = small_model(n_embd=32, n_inner=32, **sizes)
    save_gguf(wide, tokenizer, folder / "q8_0", "q8_0")


def load(folder: Path, legacy: bool) -> Model:
    kind: Any = transformers.GPT2LMHeadModel
    options: dict[str, Any] = {"dtype": torch.float32, "output_loading_info": True}
    if legacy:
        # transformers no longer opens this form, and torch only if it is trusted.
        # This script has just written it.
        options["config"] = transformers.GPT2Config.from_pretrained(folder)
        options["state_dict"] = {}
        for file in folder.glob("*.bin"):
            options["state_dict"] |= torch.load(file, weights_only=False)
    model, report = kind.from_pretrained(None if legacy else folder, **options)
    assert not report["missing_keys"], report
    return model


def answer(root: Path, form: Form) -> dict[str, Any]:
    """Return what transformers computes in float32, from the files where it can."""
    auto: Any = transformers.AutoTokenizer
    with tempfile.TemporaryDirectory() as folder:
        for layer in [*(form.over or ["base"]), form.name]:
            shutil.copytree(root / layer, folder, dirs_exist_ok=True)
        model, tokenizer = form.model, auto.from_pretrained(folder)
        if isinstance(model, tuple):
            model, tokenizer = model
        elif model is None:
            model = load(Path(folder), legacy=form.name.startswith("legacy"))
    ids = tokenizer.encode(form.text * form.repeat)
    scores = model(torch.tensor([ids])).logits[0, :-1].log_softmax(-1)
    scores = scores[range(len(ids) - 1), ids[1:]]
    greedy = list(ids)
    for _ in range(GREEDY):
        logits = model(torch.tensor([greedy])).logits[0, -1, : len(tokenizer)]
        greedy.append(int(logits.argmax()))
    return {
        "name": form.name,
        "over": form.over,
        "text": form.text,
        "repeat": form.repeat,
        "length": len(ids),
        "tokens": ids[-SCORED:],
        "logprobs": [round(score, 6) for score in scores[-SCORED:].tolist()],
        "greedy": greedy[len(ids) :],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--real", metavar="NAME")
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    root: Path = args.folder
    root.mkdir(parents=True, exist_ok=True)
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)

    names = ["safetensors-f32", "safetensors-bf16-sharded"]
    names += ["zip-f16-sharded", "legacy-bf16-sharded"]
    if args.all:
        parts = ("safetensors-", "zip-", "legacy-"), TYPES, ("", "-sharded")
        names = ["".join(name) for name in itertools.product(*parts)]
    elif args.real:
        names += ["safetensors-f32-sharded", "zip-f32", "legacy-f32"]
    names += ["gguf-f16", "gguf-bf16", "gguf-q8_0"]
    if args.all or args.real:
        names.append("gguf-f32")
    if args.real:
        model = transformers.GPT2LMHeadModel.from_pretrained(args.real)
        tokenizer = transformers.GPT2Tokenizer.from_pretrained(args.real)
        forms = formats(model, tokenizer, root, names)
    else:
        save_seeds(root / "seeds")
        small = formats(small_model(), small_tokenizer(), root, names)
        groups = small, layouts(root), switches(root), vocabularies(root)
        forms = itertools.chain(*groups)
    lines = [json.dumps(answer(root, form), ensure_ascii=False) for form in forms]
    (root / "answers.json").write_text("[\n" + ",\n".join(lines) + "\n]\n", "utf-8")
    for unused in root.glob("*/generation_config.json"):
        unused.unlink()


if __name__ == "__main__":
    main()
