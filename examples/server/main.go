// Server streams text from a handler of your own. The model batches the requests
// that net/http runs side by side, and a client that leaves cancels its work.
//
//	go run ./examples/server
//	curl -N localhost:8080/generate --data-urlencode 'prompt=Once upon a time'
package main

import (
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"time"

	"github.com/gptpipe/gptpipe/gpt"
)

func main() {
	m, err := gpt.Open(context.Background(), "openai-community/gpt2", &gpt.Options{MaxWaiting: 256})
	if err != nil {
		log.Fatal(err)
	}
	http.HandleFunc("POST /generate", func(w http.ResponseWriter, r *http.Request) { generate(m, w, r) })
	server := http.Server{Addr: "127.0.0.1:8080", ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute}
	log.Printf("listening on http://%s", server.Addr)
	log.Fatal(server.ListenAndServe())
}

func generate(m *gpt.Model, w http.ResponseWriter, r *http.Request) {
	if err := r.ParseForm(); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	request := gpt.Request{Prompt: r.FormValue("prompt"), MaxTokens: 100, Sampling: gpt.Sampling{Temperature: 0.8, TopK: 40}}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	begun := false
	for chunk, err := range m.Generate(r.Context(), request) {
		switch {
		case err == nil:
			begun = true
			if _, err := io.WriteString(w, chunk.Text); err != nil || http.NewResponseController(w).Flush() != nil {
				return
			}
		case begun:
			panic(http.ErrAbortHandler) // breaks the connection, so that the text does not pass for whole
		case errors.Is(err, gpt.ErrTooLong):
			http.Error(w, err.Error(), http.StatusBadRequest)
		case errors.Is(err, gpt.ErrBusy):
			http.Error(w, err.Error(), http.StatusTooManyRequests)
		default:
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	}
}
