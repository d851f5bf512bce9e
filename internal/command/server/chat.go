package server

import "strings"

// maxMessages bounds a chat's messages, and all their parts together.
const maxMessages = 2048

// The speakers of a transcript.
const (
	system    = "System:"
	user      = "User:"
	assistant = "Assistant:"
)

func (s *Server) chat(c *call) error {
	var j *job
	err := c.read(func(o *object) int64 {
		j = c.model.readChat(o)
		return j.bytes()
	})
	if err != nil {
		return err
	}
	w := chatWriter{&c.out, c.model, j.logProbs, make([]bool, j.request.Samples)}
	return s.answer(c, j, dialect{
		idPrefix: "chatcmpl-", object: "chat.completion", chunkObject: "chat.completion.chunk",
		whole: w.whole, events: w.events,
	})
}

func (m *servedModel) readChat(o *object) *job {
	messages := o.get("messages").required()
	j := m.readJob(o, []prompt{m.textPrompt(messages, readTranscript(messages), false)})

	limit := o.get("max_completion_tokens")
	if !limit.present() {
		limit = o.get("max_tokens")
	}
	j.request.MaxTokens = m.readMaxTokens(limit, 0, 1, j.prompts)
	j.logProbs, j.request.Top = o.get("logprobs").boolean(), o.get("top_logprobs").integer(0, 0, maxTop)
	if j.request.Top > 0 && !j.logProbs {
		o.get("top_logprobs").reject("needs logprobs to be true")
	}
	// A base model would go on to write the next turn too.
	j.request.Stop = append(j.request.Stop, "\n"+user, "\n"+assistant, "\n"+system)
	j.request.Stop = j.request.Stop[:min(len(j.request.Stop), maxStops)]
	return j
}

// readTranscript writes messages as plain text, with no chat template:
//
//	System: Be brief.
//	User: Hello.
//	Assistant:
func readTranscript(messages value) string {
	if messages.listStarts(']') {
		messages.reject("is an empty list")
	}
	if !messages.take(2 * len(messages.raw)) { // the lines, and the transcript
		return ""
	}
	speakers := map[string]string{"system": system, "developer": system, "user": user, "assistant": assistant}
	var lines []string
	parts := 0
	for _, entry := range messages.list(maxMessages) {
		before := messages.memory.held
		message := entry.object(maxFields)
		role, content := message.get("role").required(), message.get("content")
		speaker, known := speakers[role.text()]
		if !known {
			role.reject("must be system, developer, user or assistant")
		}
		refuseFields(message, "tool_calls", "function_call", "audio")
		texts := readContent(content.required())
		if parts += len(texts); parts > maxMessages {
			messages.reject("has more than %d parts", maxMessages)
		}
		if messages.err() != nil {
			return ""
		}
		lines = append(lines, speaker+" "+strings.Join(texts, "\n"))
		messages.memory.shrink(before)
	}
	return strings.Join(append(lines, assistant), "\n")
}

// readContent reads a string or a list of parts.
func readContent(content value) (texts []string) {
	if !content.is('[') {
		return []string{content.text()}
	}
	for _, entry := range content.list(maxMessages) {
		part := entry.object(maxFields)
		if kind := part.get("type"); kind.text() != "text" {
			kind.reject(`must be "text": the model reads nothing else`)
		}
		texts = append(texts, part.get("text").required().text())
	}
	return texts
}

// A chatWriter writes pieces as chat choices. The specification requires the
// refusals, which are always null.
type chatWriter struct {
	*jsonWriter
	model    *servedModel
	logProbs bool
	spoken   []bool // whether each choice has had any text
}

// content drops the space that follows the speaker in a transcript.
func (w chatWriter) content(before string, p *piece) {
	w.text(before, func(yield func(string) bool) {
		for part := range w.model.text(p) {
			if !w.spoken[p.choice] {
				w.spoken[p.choice], part = part != "", strings.TrimPrefix(part, " ")
			}
			if !yield(part) {
				return
			}
		}
	})
}

func (w chatWriter) whole(p *piece) {
	w.integer(`{"index":`, p.choice)
	w.content(`,"message":{"role":"assistant","content":`, p)
	w.raw(`,"refusal":null}`)
	w.scores(p)
	writeFinish(w.jsonWriter, p)
}

// events gives the role and the finish events of their own, as OpenAI does. Its
// Go client tells from the last that the content is complete.
func (w chatWriter) events(p *piece, event func(choice func())) {
	if p.first {
		event(func() {
			w.integer(`{"index":`, p.choice)
			w.raw(`,"delta":{"role":"assistant","content":""},"logprobs":null,"finish_reason":null}`)
		})
	}
	event(func() {
		w.integer(`{"index":`, p.choice)
		w.content(`,"delta":{"content":`, p)
		w.raw("}")
		w.scores(p)
		w.raw(`,"finish_reason":null}`)
	})
	if p.finish != "" {
		event(func() {
			w.integer(`{"index":`, p.choice)
			w.raw(`,"delta":{},"logprobs":null`)
			writeFinish(w.jsonWriter, p)
		})
	}
}

func (w chatWriter) scores(p *piece) {
	if !w.logProbs {
		w.raw(`,"logprobs":null`)
		return
	}
	w.list(`,"logprobs":{"content":`, len(p.tokens), func(i int) {
		token := &p.tokens[i]
		w.openToken(token.id, token.logProb)
		w.list(`,"top_logprobs":`, len(token.top), func(i int) {
			w.openToken(token.top[i].ID, token.top[i].LogProb)
			w.raw("}")
		})
		w.raw("}")
	})
	w.raw(`,"refusal":null}`)
}

// openToken writes a token's object, but for its closing brace.
func (w chatWriter) openToken(id int32, logProb float32) {
	spelling := w.model.spellings[id]
	w.str(`{"token":`, w.model.tokenName(id))
	w.number(`,"logprob":`, finite(logProb))
	w.list(`,"bytes":`, len(spelling), func(i int) { w.integer("", int(spelling[i])) })
}
