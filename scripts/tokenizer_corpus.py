"""Encode texts with the tokenizers library, for internal/bpe's tests to compare with.

Prints a JSON object a line: fixed hard cases, seeded random strings, then each FILE.

    python scripts/tokenizer_corpus.py --random 150 > internal/bpe/testdata/gpt2.jsonl
"""

import argparse
import json
import random
import sys
import time
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, pre_tokenizers

HARD_CASES = [
    *("", " ", "up   down", "p\n\nq", "p\tq", "trailing  ", "  leading", "a \n b\r\n"),
    *("a\u00a0b", "a \u00a0\u3000b", "a\x1c\x1db", "a\x85\x85b", "a\u200b\u200bb"),
    *("she'll", "SHE'LL", "o'dell", "'s't're've'm'll'd", " 's", "''s", "it\u2019s"),
    *("x\u00b2", "3\u00bd", "\u2167\u0663", "e\u0301e\u0301", "\u0915\u093f\u0924"),
    *("a\U0002ebf0", "a\U000105c0", "a\U000323b0"),  # new in Unicode 15.1, 16 and 17
    *(
        " internationalizations",
        " unbelievablenesses",
        "aaaaaaaaa",
        " SolidGoldMagikarpet",
    ),
    *("see <|endoftext|> here", "<|endoftext|><|endoftext|>", "<|endoftext|"),
    *("####", " ## x ########", "=" * 300, "\x00\x7f\u00ad\ufeff\ufffd"),
]

FRAGMENTS = [
    *" \t\n\r\x0b\x0c\x1c\x85\u00a0\u1680\u180e\u2003\u200b\u2028\u202f\u3000",
    *("  ", " ", "'", "'s", "'t", "'re", "'ve", "'m", "'ll", "'d", "'S", "the", "ing"),
    *("<|endoftext|>", "0", "19", "...", "--", "#"),
]
# ASCII, Latin, other alphabets, symbols, CJK, emoji, two planes, and everything.
BLOCKS = [
    (0, 0x80),
    (0x80, 0x370),
    (0x370, 0x2000),
    (0x2000, 0x3100),
    (0x4E00, 0xA000),
    (0x1F300, 0x1FB00),
    (0xE000, 0x20000),
    (0xE000, 0x110000),
]


def random_text(source: random.Random) -> str:
    parts = []
    for _ in range(source.randint(1, 8)):
        if source.random() < 0.5:
            parts.append(source.choice(FRAGMENTS))
        else:
            block = source.choice(BLOCKS)
            parts += [
                chr(source.randrange(*block)) for _ in range(source.randint(1, 3))
            ]
    return "".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--random", type=int, default=0, help="number of random strings"
    )
    parser.add_argument("--time", action="store_true", help="only time the FILEs")
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(
        hf_hub_download("openai-community/gpt2", "tokenizer.json")
    )
    documents = [path.read_bytes().decode() for path in arguments.files]
    if arguments.time:
        # The library's fastest call: it computes no offsets. One text uses one core.
        start = time.process_time()
        for document in documents:
            tokenizer.encode_batch_fast([document])
        megabytes = sum(len(document.encode()) for document in documents) / 1e6
        print(f"{megabytes / (time.process_time() - start):.2f} MB/s")
        return

    source = random.Random(1)
    splitter = pre_tokenizers.ByteLevel(add_prefix_space=False)
    for text in [
        *HARD_CASES,
        *(random_text(source) for _ in range(arguments.random)),
        *documents,
    ]:
        # A word is spelled with one character a byte.
        case = {
            "text": text,
            "words": [len(word) for word, _ in splitter.pre_tokenize_str(text)],
        }
        for key, as_text in (("plain", True), ("special", False)):
            tokenizer.encode_special_tokens = as_text
            ids = tokenizer.encode(text).ids
            if ids != case.get("plain"):
                case[key] = ids
        sys.stdout.write(json.dumps(case, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
