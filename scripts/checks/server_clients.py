"""Drive every route of a running server with OpenAI's Python client.

    gptpipe serve --weights f32 --api-key KEY &
    python scripts/checks/server_clients.py http://127.0.0.1:8080 KEY

The server must run openai-community/gpt2. Needs: pip install openai
"""

import math
import sys
from collections.abc import Callable
from typing import Any

import openai

MODEL = "openai-community/gpt2"
PROMPT, PROMPT_IDS = "Once upon a time", [7454, 2402, 257, 640]
GREEDY = ", the world was a place of great beauty"  # from transformers


def check_completions(client: openai.OpenAI) -> None:
    settings: Any = {"model": MODEL, "max_tokens": 9, "temperature": 0}
    whole = client.completions.create(prompt=[PROMPT] * 2, n=2, **settings)
    assert [choice.text for choice in whole.choices] == [GREEDY] * 4, whole

    *events, last = client.completions.create(
        prompt=PROMPT_IDS,
        stream=True,
        stream_options={"include_usage": True},
        **settings,
    )
    assert "".join(event.choices[0].text for event in events) == GREEDY, events
    assert last.usage and last.usage.total_tokens == 13, last

    echo = client.completions.create(prompt=PROMPT, echo=True, logprobs=2, **settings)
    scores = echo.choices[0].logprobs
    assert scores.token_logprobs[0] is None and scores.top_logprobs[0] is None, scores
    for token, offset in zip(scores.tokens, scores.text_offset, strict=True):
        assert (PROMPT + GREEDY).startswith(token, offset), scores


def check_chat(client: openai.OpenAI) -> None:
    messages = [{"role": "user", "content": [{"type": "text", "text": "Hello?"}]}]
    settings: Any = {"model": MODEL, "messages": messages, "max_completion_tokens": 8}
    settings |= {"seed": 1, "logprobs": True, "top_logprobs": 2}
    whole = client.chat.completions.create(**settings).choices[0]
    with client.chat.completions.stream(**settings) as stream:
        streamed = stream.until_done().current_completion_snapshot.choices[0]
    assert whole.message.content and streamed.message.content == whole.message.content
    assert streamed.logprobs and streamed.logprobs.content
    tokens = [[token.bytes for token in c.logprobs.content] for c in (whole, streamed)]
    assert tokens[0] == tokens[1], tokens


def check_embeddings(client: openai.OpenAI) -> None:
    packed = client.embeddings.create(model=MODEL, input=PROMPT).data[0].embedding
    plain = client.embeddings.create(
        model=MODEL, input=[PROMPT_IDS], encoding_format="float"
    )
    assert len(packed) == 768 and abs(math.hypot(*packed) - 1) < 1e-5
    assert math.dist(packed, plain.data[0].embedding) < 1e-5


def check_other_routes(client: openai.OpenAI) -> None:
    assert [model.id for model in client.models.list()] == [MODEL]
    assert client.models.retrieve(MODEL).id == MODEL

    root = client.with_options(base_url=str(client.base_url).removesuffix("v1/"))
    reply: Any = root.post("tokenize", body={"prompt": PROMPT}, cast_to=object)
    assert reply["tokens"] == PROMPT_IDS
    assert root.post("detokenize", body=reply, cast_to=object) == {"prompt": PROMPT}
    reply = root.get("tokenizer_info", cast_to=object)
    assert reply["eos_token"] == "<|endoftext|>"
    for probe in ("healthz", "readyz"):
        assert root.get(probe, cast_to=object) == {"status": "ok"}
    assert "vllm:num_requests_waiting" in root.get("metrics", cast_to=str)


def expect_error(status: int, param: str | None, call: Callable[[], object]) -> None:
    try:
        call()
    except openai.APIStatusError as error:
        assert (error.status_code, error.param) == (status, param), error
    else:
        raise AssertionError(f"no error {status}")


def check_errors(client: openai.OpenAI) -> None:
    complete = client.completions.create
    expect_error(
        400, "prompt", lambda: complete(model=MODEL, prompt=[1] * 1025, stream=True)
    )
    expect_error(400, "suffix", lambda: complete(model=MODEL, prompt="a", suffix="b"))
    expect_error(413, None, lambda: complete(model=MODEL, prompt="a" * (9 << 20)))
    expect_error(404, "model", lambda: client.models.retrieve("gpt-4"))
    expect_error(401, None, client.with_options(api_key="wrong").models.list)


def main() -> None:
    url, key = sys.argv[1:]
    client = openai.OpenAI(base_url=url + "/v1", api_key=key, max_retries=0)
    for check in (
        check_completions,
        check_chat,
        check_embeddings,
        check_other_routes,
        check_errors,
    ):
        check(client)
        print(check.__name__, "passed")


if __name__ == "__main__":
    main()
