"""Train the tiny model in gpt/testdata/fable, and record transformers' answers.

The model has learnt one short story by heart, so the examples and the tests of
the command line read sensibly and need no download. Its tokenizer splits the
story's non-ASCII characters over several tokens.

Run from the repository's root: python scripts/make_fable_model.py
"""

import json
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import GPT2Config, GPT2LMHeadModel

FOLDER = Path("gpt/testdata")
END = "<|endoftext|>"
CONTEXT = 64
STORY = (
    "Once upon a time a fox slept under a green tree. "
    "A crow flew by and sang: 你好 🌳! The fox woke and ran home. THE END"
)


def train_tokenizer() -> Any:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    words = STORY.encode("ascii", "ignore").decode().replace("END", "EN")
    tokenizer.train_from_iterator([words], trainer)
    tokenizer.add_special_tokens([END])
    return tokenizer


def train_model(story: list[int], end: int) -> Any:
    torch.manual_seed(1)
    config = GPT2Config.from_dict(
        {
            "vocab_size": end + 1,
            "n_positions": CONTEXT,
            "n_embd": 32,
            "n_layer": 2,
            "n_head": 2,
            "bos_token_id": end,
            "eos_token_id": end,
        }
    )
    model: Any = GPT2LMHeadModel(config)
    optimiser = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for step in range(600):
        # Every start is learnt, so that a prompt may begin anywhere in the story.
        start = step % 2 if step % 3 else step // 3 % (len(story) - 1)
        ids = torch.tensor([[end, *story, end][start:]])
        optimiser.zero_grad()
        model(ids, labels=ids).loss.backward()
        optimiser.step()
    return model.half().float().eval()


def window_scores(model: Any, ids: list[int], stride: int) -> list[dict[str, float]]:
    """Score ids[1:], each token in the first window that holds it."""
    scores: list[dict[str, float]] = []
    for start in range(0, len(ids), stride):
        window = ids[start : start + CONTEXT]
        rows = model(torch.tensor([window])).logits[0].double().log_softmax(-1)
        for position in range(len(scores) + 1, start + len(window)):
            row, token = rows[position - start - 1], ids[position]
            scores.append(
                {
                    "LogProb": round(float(row[token]), 5),
                    "Rank": 1 + int((row > row[token]).sum()),
                    "Entropy": round(float(-(row.exp() * row).sum()), 5),
                }
            )
    return scores


def answers(model: Any, tokenizer: Any, end: int) -> dict[str, Any]:
    text = "A fox sang under a tree, and the crow ran home. Über 🌳! " * 5
    ids = tokenizer.encode(text).ids
    story = tokenizer.encode(STORY).ids
    greedy = model.generate(torch.tensor([story[:4]]), max_length=CONTEXT)[0].tolist()
    assert greedy == [*story, end], tokenizer.decode(greedy)
    states = model.transformer(torch.tensor([story])).last_hidden_state[0]

    def unit(vector: torch.Tensor) -> list[float]:
        return [round(x, 6) for x in (vector / vector.norm()).tolist()]

    return {
        "Story": STORY,
        "StoryTokens": story,
        "StoryScores": window_scores(model, greedy, CONTEXT - 1),
        "Mean": unit(states.mean(0)),
        "Last": unit(states[-1]),
        "Text": text,
        "TextTokens": ids,
        "Windows": [
            {
                "Stride": stride,
                "StartToken": start,
                "Scores": window_scores(model, [end] * start + ids, stride),
            }
            for stride, start in [(32, False), (1, False), (63, True)]
        ],
    }


def main() -> None:
    torch.set_num_threads(1)
    tokenizer = train_tokenizer()
    end = tokenizer.token_to_id(END)
    model = train_model(tokenizer.encode(STORY).ids, end)
    with torch.no_grad():
        expected = answers(model, tokenizer, end)
    model.half().save_pretrained(FOLDER / "fable")
    (FOLDER / "fable" / "generation_config.json").unlink()
    tokenizer.save(str(FOLDER / "fable" / "tokenizer.json"), pretty=False)
    compact = json.dumps(expected, separators=(",", ":"))
    (FOLDER / "fable.json").write_text(compact + "\n")


if __name__ == "__main__":
    main()
