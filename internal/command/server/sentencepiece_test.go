package server

import (
	"net/http"
	"os"
	"testing"

	"github.com/gptpipe/gptpipe/gpt"
)

// In this tokenizer, which has Llama 2's steps, 3 is " a", 4 is " b" and 316 is the start token.
func TestRoutesWithSentencePiece(t *testing.T) {
	folder := t.TempDir()
	check(t, os.CopyFS(folder, os.DirFS(fableDir)))
	tokenizer, err := os.ReadFile(fableDir + "/../sentencepiece.json")
	check(t, err)
	check(t, os.WriteFile(folder+"/tokenizer.json", tokenizer, 0o600))
	m, err := gpt.Open(t.Context(), folder, &gpt.Options{Device: "cpu", Threads: 1})
	check(t, err)
	t.Cleanup(func() { m.Close() })
	f := start(t, m, Options{})

	f.expect("/tokenize", `{"prompt":"a b"}`, http.StatusOK, `"tokens":[3,4]`)
	f.expect("/tokenize", `{"prompt":"a b","add_special_tokens":true}`, http.StatusOK, `"tokens":[316,3,4]`)
	f.expect("/tokenize", `{"prompt":"<s>a b","add_special_tokens":true}`, http.StatusOK, `"tokens":[316,3,4]`)
	f.expect("/detokenize", `{"tokens":[3,4]}`, http.StatusOK, `"prompt":"a b"`)
	for _, test := range []struct{ fields, holds string }{
		{`"prompt":"b"`, `"text":" a a"`},
		{`"prompt":"b"`, `"prompt_tokens":2`},
		{`"prompt":"b","stream":true`, `"text":" a"`},
		{`"prompt":"b","logprobs":0`, `"tokens":[" a"," a"]`},
		{`"prompt":""`, `"text":"a a"`},
		{`"prompt":"","stream":true`, `"text":"a"`},
		{`"prompt":"","logprobs":0`, `"text_offset":[0,1]`},
		{`"prompt":"b b","echo":true`, `"text":"b b a a"`},
		{`"prompt":[4,4],"echo":true`, `"text":"b b a a"`},
		{`"prompt":[4,4],"echo":true,"logprobs":0`, `"text_offset":[0,1,3,5]`},
	} {
		f.expect("/v1/completions", `{"max_tokens":2,"logit_bias":{"3":100},`+test.fields+`}`, http.StatusOK, test.holds)
	}
	f.expect("/v1/completions", `{"prompt":"b","max_tokens":0,"echo":true}`, http.StatusOK, `"prompt_tokens":2`)
}
