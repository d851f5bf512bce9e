// Package reference is GPT-2's forward pass in float64, written to be read. It
// is what tests hold the back ends to, so it shares no arithmetic with them.
package reference

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"sync"

	"github.com/gptpipe/gptpipe/model"
)

// A Model is a checkpoint's weights, unrounded. It is safe for concurrent use.
type Model struct {
	config                    model.Config
	tokens, positions, lmHead matrix
	blocks                    []block
	lastNorm                  layer
}

type (
	matrix [][]float32 // [out][in]
	layer  struct {
		weight matrix // one row for a norm
		bias   []float32
	}
	block struct{ norm1, qkv, projection, norm2, up, down layer }
)

// Load reads all of a checkpoint's weights.
func Load(c *model.Checkpoint) (*Model, error) {
	var errs []error
	tensor := func(name string) matrix {
		m, err := read(c, name)
		errs = append(errs, err)
		return m
	}
	pair := func(name string) layer {
		return layer{tensor(name + ".weight"), slices.Concat(tensor(name + ".bias")...)}
	}
	m := &Model{config: c.Config(), tokens: tensor("wte.weight"), positions: tensor("wpe.weight"), lastNorm: pair("ln_f")}
	m.lmHead = m.tokens
	if m.config.UntiedHead {
		m.lmHead = tensor("lm_head.weight")
	}
	for b := range m.config.Blocks {
		h := fmt.Sprintf("h.%d.", b)
		m.blocks = append(m.blocks, block{
			pair(h + "ln_1"), pair(h + "attn.c_attn"), pair(h + "attn.c_proj"),
			pair(h + "ln_2"), pair(h + "mlp.c_fc"), pair(h + "mlp.c_proj"),
		})
	}
	return m, errors.Join(errs...)
}

func read(c *model.Checkpoint, name string) (matrix, error) {
	t, err := c.Tensor(name)
	if err != nil {
		return nil, err
	}
	rows, columns := t.Shape()
	values := make([]float32, rows*columns)
	return slices.Collect(slices.Chunk(values, columns)), t.ReadRows(values, 0, model.F32)
}

// A State is all that the model computes at one position of a sequence. It does
// not change once computed, so sequences that fork share their common states.
type State struct {
	Before   *State // nil at position 0
	Token    int32
	Position int

	Stream [][]float64 // [b] enters block b; the last entry leaves the last block
	Hidden []float64   // after the last norm

	qkv [][]float64 // for each block: query, key and value, end to end
}

// Next returns the state of a token that follows s, or starts a sequence if s is
// nil. [Model.Forward] fills it in.
func (s *State) Next(token int32) *State {
	if s == nil {
		return &State{Token: token}
	}
	return &State{Before: s, Token: token, Position: s.Position + 1}
}

// Forward computes states. Each one's predecessor is computed or among them.
func (m *Model) Forward(states []*State) {
	x := make([][]float64, len(states))
	for i, s := range states {
		x[i] = make([]float64, m.config.Width)
		for c := range x[i] {
			x[i][c] = float64(m.tokens[s.Token][c]) + float64(m.positions[s.Position][c])
		}
	}
	for b, block := range m.blocks {
		for i, qkv := range block.qkv.apply(m.norm(block.norm1, x)) {
			states[i].Stream = append(states[i].Stream, x[i])
			states[i].qkv = append(states[i].qkv, qkv)
		}
		attended := make([][]float64, len(states))
		parallel(len(states), func(i int) { attended[i] = m.attend(b, states[i]) })
		x = add(block.projection.apply(attended), x)

		inner := block.up.apply(m.norm(block.norm2, x))
		for _, row := range inner {
			for c, v := range row {
				row[c] = activate(m.config.Activation, v)
			}
		}
		x = add(block.down.apply(inner), x)
	}
	for i, hidden := range m.norm(m.lastNorm, x) {
		states[i].Stream = append(states[i].Stream, x[i])
		states[i].Hidden = hidden
	}
}

// Logits returns the logits of the token after each computed state.
func (m *Model) Logits(states []*State) [][]float64 {
	hidden := make([][]float64, len(states))
	for i, s := range states {
		hidden[i] = s.Hidden
	}
	return layer{m.lmHead, make([]float32, len(m.lmHead))}.apply(hidden)
}

// LogSumExp returns what to take from logits to make them log-probabilities.
func LogSumExp(logits []float64) float64 {
	peak, sum := slices.Max(logits), 0.0
	for _, v := range logits {
		sum += math.Exp(v - peak)
	}
	return peak + math.Log(sum)
}

// attend returns every head's average of the values up to s, in block b.
func (m *Model) attend(b int, s *State) []float64 {
	width, size := m.config.Width, m.config.Width/m.config.Heads
	divisor := 1.0
	if !m.config.UnscaledAttention {
		divisor *= math.Sqrt(float64(size))
	}
	if m.config.ScaleByBlock {
		divisor *= float64(b + 1)
	}
	out := make([]float64, width)
	scores := make([]float64, s.Position+1)
	for head := 0; head < width; head += size {
		for past := s; past != nil; past = past.Before {
			score, key := 0.0, past.qkv[b][width+head:]
			for c, q := range s.qkv[b][head : head+size] {
				score += q * key[c]
			}
			scores[past.Position] = score / divisor
		}
		total := LogSumExp(scores)
		for past := s; past != nil; past = past.Before {
			share := math.Exp(scores[past.Position] - total)
			for c, v := range past.qkv[b][2*width+head:][:size] {
				out[head+c] += share * v
			}
		}
	}
	return out
}

func (m *Model) norm(l layer, rows [][]float64) [][]float64 {
	out := make([][]float64, len(rows))
	for i, row := range rows {
		var mean, variance float64
		for _, v := range row {
			mean += v / float64(len(row))
		}
		for _, v := range row {
			variance += (v - mean) * (v - mean) / float64(len(row))
		}
		deviation := math.Sqrt(variance + m.config.Epsilon)
		out[i] = make([]float64, len(row))
		for c, v := range row {
			out[i][c] = (v-mean)/deviation*float64(l.weight[0][c]) + float64(l.bias[c])
		}
	}
	return out
}

// apply returns weight × row + bias for each row.
func (l layer) apply(rows [][]float64) [][]float64 {
	out := make([][]float64, len(rows))
	for i := range out {
		out[i] = make([]float64, len(l.weight))
	}
	const band = 64 // outputs whose weights stay in cache while the rows pass
	parallel((len(l.weight)+band-1)/band, func(n int) {
		for i, row := range rows {
			for o := n * band; o < min((n+1)*band, len(l.weight)); o++ {
				out[i][o] = dot(l.weight[o], row) + float64(l.bias[o])
			}
		}
	})
	return out
}

// dot keeps four sums, since one would wait on itself for most of a test's time.
func dot(weights []float32, row []float64) float64 {
	var a, b, c, d float64
	i := 0
	for ; i+4 <= len(weights); i += 4 {
		w, v := weights[i:i+4:i+4], row[i:i+4:i+4]
		a, b, c, d = a+float64(w[0])*v[0], b+float64(w[1])*v[1], c+float64(w[2])*v[2], d+float64(w[3])*v[3]
	}
	for ; i < len(weights); i++ {
		a += float64(weights[i]) * row[i]
	}
	return a + b + c + d
}

// add adds y to x, which it returns.
func add(x, y [][]float64) [][]float64 {
	for i := range x {
		for c := range x[i] {
			x[i][c] += y[i][c]
		}
	}
	return x
}

func activate(a model.Activation, x float64) float64 {
	switch a {
	case model.GELUErf:
		return x / 2 * (1 + math.Erf(x/math.Sqrt2))
	case model.ReLU:
		return math.Max(x, 0)
	case model.SiLU:
		return x / (1 + math.Exp(-x))
	default:
		return x / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x)))
	}
}

// parallel calls f(0) to f(n-1) on all cores.
func parallel(n int, f func(int)) {
	workers := min(n, runtime.GOMAXPROCS(0))
	var wg sync.WaitGroup
	for worker := range workers {
		wg.Go(func() {
			for i := worker; i < n; i += workers {
				f(i)
			}
		})
	}
	wg.Wait()
}
