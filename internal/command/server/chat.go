package server

import (
	"strings"

	"github.com/gptpipe/gptpipe/gpt"
)

// maxMessages bounds a chat's messages, and all their parts together.
const maxMessages = 2048

// The speakers of a transcript.
const (
	system    = "System:"
	user      = "User:"
	assistant = "Assistant:"
)

func (s *Server) chat(c *call) error {
	o, err := c.readBody()
	if err != nil {
		return err
	}
	j := c.model.readChat(o)
	if err := o.err(); err != nil {
		return err
	}
	w := chatWriter{model: c.model, logProbs: j.logProbs, spoken: make([]bool, j.request.Samples)}
	return s.answer(c, j, dialect{
		idPrefix: "chatcmpl-", object: "chat.completion", chunkObject: "chat.completion.chunk",
		whole: w.whole, chunks: w.chunks,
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

// readTranscript writes messages as plain text, since GPT-2 has no chat template:
//
//	System: Be brief.
//	User: Hello.
//	Assistant:
func readTranscript(messages value) string {
	if messages.listStarts(']') {
		messages.reject("is an empty list")
	}
	speakers := map[string]string{"system": system, "developer": system, "user": user, "assistant": assistant}
	var transcript strings.Builder
	parts := 0
	for _, entry := range messages.list(maxMessages) {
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
		transcript.WriteString(speaker + " " + strings.Join(texts, "\n") + "\n")
	}
	return transcript.String() + assistant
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

type chatChoice struct {
	Index    int           `json:"index"`
	Message  *chatMessage  `json:"message,omitempty"`
	Delta    *chatDelta    `json:"delta,omitempty"`
	LogProbs *chatLogProbs `json:"logprobs"`
	Finish   *gpt.Finish   `json:"finish_reason"`
}

// The specification requires the refusals, which are always null.
type chatMessage struct {
	Role    string  `json:"role"`
	Content *string `json:"content"`
	Refusal *string `json:"refusal"`
}

type chatDelta struct {
	Role    string  `json:"role,omitempty"`
	Content *string `json:"content,omitempty"`
}

type chatLogProbs struct {
	Content []chatToken `json:"content"`
	Refusal []chatToken `json:"refusal"`
}

type chatToken struct {
	Token   string      `json:"token"`
	LogProb float32     `json:"logprob"`
	Bytes   []int       `json:"bytes"`
	Top     []chatToken `json:"top_logprobs,omitzero"`
}

// A chatWriter turns pieces into chat choices.
type chatWriter struct {
	model    *servedModel
	logProbs bool
	spoken   []bool // whether each choice has had any text
}

// content drops the space that follows the speaker in a transcript.
func (w chatWriter) content(p piece) *string {
	text := validText(p.text)
	if !w.spoken[p.choice] {
		w.spoken[p.choice], text = text != "", strings.TrimPrefix(text, " ")
	}
	return &text
}

func (w chatWriter) whole(p piece) any {
	message := &chatMessage{Role: "assistant", Content: w.content(p)}
	return chatChoice{Index: p.choice, Message: message, LogProbs: w.scores(p), Finish: &p.finish}
}

// chunks gives the role and the finish events of their own, as OpenAI does. Its
// Go client tells from the last that the content is complete.
func (w chatWriter) chunks(p piece) (choices []any) {
	if p.first {
		choices = append(choices, chatChoice{Index: p.choice, Delta: &chatDelta{"assistant", new("")}})
	}
	choices = append(choices, chatChoice{Index: p.choice, Delta: &chatDelta{Content: w.content(p)}, LogProbs: w.scores(p)})
	if p.finish != "" {
		choices = append(choices, chatChoice{Index: p.choice, Delta: &chatDelta{}, Finish: orNull(p.finish)})
	}
	return choices
}

func (w chatWriter) scores(p piece) *chatLogProbs {
	if !w.logProbs {
		return nil
	}
	scores := &chatLogProbs{}
	for _, token := range p.tokens {
		entry := w.token(token.id, token.logProb)
		entry.Top = make([]chatToken, len(token.top))
		for i, candidate := range token.top {
			entry.Top[i] = w.token(candidate.ID, candidate.LogProb)
		}
		scores.Content = append(scores.Content, entry)
	}
	return scores
}

func (w chatWriter) token(id int32, logProb float32) chatToken {
	spelling := w.model.spellings[id]
	token := chatToken{Token: w.model.tokenName(id), LogProb: finite(logProb), Bytes: make([]int, len(spelling))}
	for i := range len(spelling) {
		token.Bytes[i] = int(spelling[i])
	}
	return token
}
