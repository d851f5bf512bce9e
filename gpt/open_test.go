package gpt_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/gptpipe/gptpipe/gpt"
)

func TestDamagedModelsAreNamed(t *testing.T) {
	const weights = "model.safetensors"
	for name, test := range map[string]struct {
		damage   func(fstest.MapFS)
		sentinel error
		word     string
	}{
		"cut-off weights":      {func(f fstest.MapFS) { f[weights].Data = f[weights].Data[:50_000] }, gpt.ErrInvalid, "cut short"},
		"another architecture": {func(f fstest.MapFS) { replaceIn(t, f["config.json"], `"gpt2"`, `"falcon"`) }, gpt.ErrUnsupported, "falcon"},
		"a cut-off tokenizer":  {func(f fstest.MapFS) { f["tokenizer.json"].Data = f["tokenizer.json"].Data[:900] }, gpt.ErrInvalid, "tokenizer.json"},
	} {
		t.Run(name, func(t *testing.T) {
			files := fableFiles(t)
			test.damage(files)
			_, err := gpt.OpenFS(t.Context(), files, exact(gpt.Options{}))
			wantError(t, err, test.sentinel, test.word)
		})
	}
}

func TestBadArgumentsToOpen(t *testing.T) {
	_, err := gpt.Open(t.Context(), "", nil)
	wantError(t, err, gpt.ErrInvalid, "empty")
	_, err = gpt.Open(t.Context(), "no such model", nil)
	wantError(t, err, gpt.ErrInvalid, "no such model")
	_, err = gpt.OpenFS(t.Context(), nil, nil)
	wantError(t, err, gpt.ErrInvalid, "nil")
	_, err = gpt.New(t.Context(), nil, nil)
	wantError(t, err, gpt.ErrInvalid, "nil")
	_, err = gpt.Open(t.Context(), fableDir, &gpt.Options{Device: "cuda"})
	wantError(t, err, gpt.ErrNoDevice, "cuda")

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = gpt.Open(ctx, fableDir, exact(gpt.Options{}))
	wantError(t, err, context.Canceled)
}

// network is a transport that counts its requests and fails them.
type network struct{ requests int }

var errNoNetwork = errors.New("the network is down")

func (n *network) RoundTrip(*http.Request) (*http.Response, error) {
	n.requests++
	return nil, errNoNetwork
}

func TestPathsNeverReachTheNetwork(t *testing.T) {
	var n network
	options := exact(gpt.Options{Hub: gpt.HubOptions{CacheDir: t.TempDir(), Client: &http.Client{Transport: &n}}})
	for _, name := range []string{"./org/absent", ".absent", "/org/absent", filepath.Join(t.TempDir(), "absent")} {
		_, err := gpt.Open(t.Context(), name, options)
		wantError(t, err, fs.ErrNotExist, "absent")
	}
	m, err := gpt.Open(t.Context(), fableDir, options) // it has the form org/name
	check(t, err)
	check(t, m.Close())
	if n.requests > 0 {
		t.Errorf("%d requests were made", n.requests)
	}
}

func TestNoNetworkIsNamed(t *testing.T) {
	t.Setenv("HF_HUB_OFFLINE", "")
	options := &gpt.Options{Hub: gpt.HubOptions{CacheDir: t.TempDir(), Client: &http.Client{Transport: &network{}}}}
	_, err := gpt.Open(t.Context(), "org/absent", options)
	wantError(t, err, errNoNetwork, "org/absent", "cannot reach the hub", "not cached")
}

// mockHub serves folders as the repositories of a hub.
func mockHub(t *testing.T, folders map[string]string) (*httptest.Server, gpt.HubOptions) {
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		repository, _, _ := strings.Cut(r.URL.Path[1:], "/resolve/")
		data, err := os.ReadFile(filepath.Join(folders[repository], path.Base(r.URL.Path)))
		w.Header().Set("X-Repo-Commit", strings.Repeat("c", 40))
		switch {
		case folders[repository] == "":
			w.Header().Set("X-Error-Code", "RepoNotFound")
			http.NotFound(w, r)
		case err != nil:
			w.Header().Set("X-Error-Code", "EntryNotFound")
			http.NotFound(w, r)
		default:
			w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(data)))
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
		}
	}))
	t.Cleanup(hub.Close)
	t.Setenv("HF_ENDPOINT", hub.URL)
	t.Setenv("HF_HUB_OFFLINE", "")
	return hub, gpt.HubOptions{CacheDir: t.TempDir(), Client: hub.Client()}
}

func TestAHubModelIsDownloadedOnce(t *testing.T) {
	hub, hubOptions := mockHub(t, map[string]string{"org/fable": fableDir})
	var last gpt.Progress
	options := exact(gpt.Options{
		Hub: hubOptions,
		Progress: func(p gpt.Progress) {
			if p.File == "model.safetensors" {
				last = p
			}
		},
	})
	_, err := gpt.Open(t.Context(), "org/other", options)
	wantError(t, err, fs.ErrNotExist, "org/other")

	for range 2 {
		m, err := gpt.Open(t.Context(), "org/fable", options)
		check(t, err)
		if got := complete(t, m, gpt.Request{Prompt: opening, MaxTokens: 2}); got.Text != " a fox" {
			t.Errorf("got %q", got.Text)
		}
		check(t, m.Close())
		hub.Close()
	}
	if size := int64(len(fableFiles(t)["model.safetensors"].Data)); last.Done != size || last.Total != size {
		t.Errorf("the last progress was %+v, want %d bytes", last, size)
	}
}

func TestAModelWithoutAUsableTokenizerTakesIDs(t *testing.T) {
	want := transformersAnswers(t)
	for word, alter := range map[string]func(fstest.MapFS){
		"tokenizer.json": func(f fstest.MapFS) { delete(f, "tokenizer.json") },
		"WordPiece":      func(f fstest.MapFS) { replaceIn(t, f["tokenizer.json"], `"type":"BPE"`, `"type":"WordPiece"`) },
	} {
		t.Run(word, func(t *testing.T) {
			files := fableFiles(t)
			alter(files)
			m := openFiles(t, files)
			got := complete(t, m, gpt.Request{Tokens: want.StoryTokens[:4], MaxTokens: 9})
			if !slices.Equal(got.Tokens, want.StoryTokens[4:13]) || got.Text != "" {
				t.Errorf("got %v, %q", got.Tokens, got.Text)
			}
			scores, err := drain(t, m.Score(t.Context(), gpt.ScoreRequest{Tokens: want.TextTokens}))
			check(t, err)
			compareScores(t, scores, want.Windows[0].Scores, false)

			failure := func(_ any, err error) error { return err }
			for _, err := range []error{
				failure(m.Encode("")),
				failure(m.Decode([]int32{1})),
				failure(m.Embed(t.Context(), gpt.EmbedRequest{Text: "a"})),
				failure(gpt.Perplexity(m.Score(t.Context(), gpt.ScoreRequest{Text: "a"}))),
				failure(gpt.Collect(m.Generate(t.Context(), gpt.Request{Prompt: "a"}))),
				failure(gpt.Collect(m.Generate(t.Context(), gpt.Request{Tokens: []int32{1}, Stop: []string{"a"}}))),
			} {
				wantError(t, err, gpt.ErrUnsupported, word)
			}
		})
	}
}

func TestRowsThatTheTokenizerLacksAreNeverSampled(t *testing.T) {
	files := fableFiles(t)
	files["tokenizer.json"].Data = regexp.MustCompile(`"added_tokens":\[.*?\]`).ReplaceAll(files["tokenizer.json"].Data, []byte(`"added_tokens":[]`))
	replaceIn(t, files["config.json"], `"eos_token_id": 316`, `"eos_token_id": null`)
	want := transformersAnswers(t)
	got := complete(t, openFiles(t, files), gpt.Request{Tokens: want.StoryTokens, MaxTokens: 1})
	// The spare row keeps nearly all the probability.
	if got.Tokens[0] == fableEnd || got.LogProbs[0] > -5 {
		t.Errorf("sampled %v with log-probability %v", got.Tokens, got.LogProbs)
	}
}

func TestTheTokenizerEndsTextWhereTheConfigCannot(t *testing.T) {
	files := fableFiles(t)
	replaceIn(t, files["config.json"], `"eos_token_id": 316`, `"eos_token_id": 50256`)
	replaceIn(t, files["config.json"], `"bos_token_id": 316`, `"bos_token_id": 50256`)
	m := openFiles(t, files)
	if got := complete(t, m, gpt.Request{}); got.Text != transformersAnswers(t).Story || m.Info().Model.EndToken != fableEnd {
		t.Errorf("got %q, with the end token %d", got.Text, m.Info().Model.EndToken)
	}
}

func TestALeadingTokenGoesBeforeTextOnly(t *testing.T) {
	files := fableFiles(t)
	replaceIn(t, files["tokenizer.json"], `"post_processor":null`, `"post_processor":{"type":"TemplateProcessing",
		"single":[{"SpecialToken":{"id":"<|endoftext|>","type_id":0}},{"Sequence":{"id":"A","type_id":0}}],"pair":[],
		"special_tokens":{"<|endoftext|>":{"id":"<|endoftext|>","ids":[316],"tokens":["<|endoftext|>"]}}}`)
	m, want := openFiles(t, files), transformersAnswers(t)
	ids := want.StoryTokens[:4]
	if got := complete(t, m, gpt.Request{Prompt: opening, MaxTokens: 1}); !slices.Equal(got.Prompt, append([]int32{fableEnd}, ids...)) {
		t.Errorf("a text became %v", got.Prompt)
	}
	if got := complete(t, m, gpt.Request{Tokens: ids, MaxTokens: 1}); !slices.Equal(got.Prompt, ids) {
		t.Errorf("ids became %v", got.Prompt)
	}
	for _, start := range []bool{false, true} {
		scores, err := drain(t, m.Score(t.Context(), gpt.ScoreRequest{Text: want.Text, Stride: 63, StartToken: start}))
		check(t, err)
		compareScores(t, scores, want.Windows[2].Scores, true)
	}
}

func TestEncodeAndDecode(t *testing.T) {
	m, want := openFable(t, gpt.Options{}), transformersAnswers(t)
	if ids, err := m.Encode(want.Text); err != nil || !slices.Equal(ids, want.TextTokens) {
		t.Errorf("got %v, %v; want %v", ids, err, want.TextTokens)
	}
	const awkward = "\ufeffa\xf0\x9fb\r\n<|endoftext|>"
	ids, err := m.Encode(awkward)
	check(t, err)
	if text, err := m.Decode(ids); err != nil || text != awkward || slices.Contains(ids, fableEnd) {
		t.Errorf("got %q, %v, from %v", text, err, ids)
	}
	if ids, err := m.EncodeSpecial(awkward); err != nil || ids[len(ids)-1] != fableEnd {
		t.Errorf("got %v, %v", ids, err)
	}
	_, err = m.Decode([]int32{317})
	wantError(t, err, gpt.ErrInvalid, "317")
}
