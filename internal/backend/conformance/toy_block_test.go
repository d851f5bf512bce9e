package conformance

import (
	"fmt"
	"math"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/checkpoint/arch"
	"github.com/gptpipe/gptpipe/model"
)

// coil takes one row through a block of the toy.
func (y *toy) coil(b int, x []float32, pages []int32, position int) []float32 {
	h, size := fmt.Sprintf("h.%d.", b), y.model.HeadSize()
	qkv := y.linear(h+"attn.c_attn", y.norm(h+"ln_1", x, y.model.RMSNorm))
	for head := range (len(qkv)/size + y.model.Heads) / 2 { // of queries and of keys
		values, name := qkv[head*size:][:size], "attn.q_norm"
		if head >= y.model.Heads && y.fault != "keys take the queries' gain" {
			name = "attn.k_norm"
		}
		if y.model.QKNorm {
			copy(values, y.norm(h+name, values, true))
		}
		y.rotate(values, position)
	}
	if y.config.Weights != model.F32 {
		qkv = y.round(qkv, model.F16)
	}
	out := sum(x, y.linear(h+"attn.c_proj", y.attend(b, qkv, pages, position)))
	if !y.model.ParallelResidual || y.fault == "no parallel residual" {
		x = out
	}
	var inner []float32
	up := y.linear(h+"mlp.c_fc", y.norm(h+"ln_2", x, y.model.RMSNorm))
	for i := range y.model.Inner {
		switch {
		case y.fault == "gate and up swapped":
			inner = append(inner, y.activate(up[2*i+1])*up[2*i])
		case y.model.GatedMLP:
			inner = append(inner, y.activate(up[2*i])*up[2*i+1])
		default:
			inner = append(inner, y.activate(up[i]))
		}
	}
	return sum(out, y.linear(h+"mlp.c_proj", inner))
}

func (y *toy) rotate(head []float32, position int) {
	rotary := arch.Rotary(y.model.Rotary)
	if y.fault == "scales every frequency" {
		rotary.OriginalContext = 0
	}
	for pair, frequency := range rotary.Frequencies() {
		angle, i, j := float64(position)*frequency, 2*pair, 2*pair+1
		switch y.fault {
		case "float32 angles":
			angle = float64(float32(angle))
		case "rotates halves":
			i, j = pair, pair+rotary.Width/2
		}
		sin, cos := float32(math.Sin(angle)), float32(math.Cos(angle))
		head[i], head[j] = head[i]*cos-head[j]*sin, head[i]*sin+head[j]*cos
	}
}

// attend stores a row's keys and values, and returns its attention's output.
func (y *toy) attend(b int, qkv []float32, pages []int32, position int) []float32 {
	place := func(p int) [3]int { return [3]int{int(pages[p/backend.PageSize]), p % backend.PageSize, b} }
	y.kv[place(position)] = qkv
	scale, window := backend.AttentionScale(y.model, b), arch.Window(y.model.Window).Of(b)
	switch {
	case y.fault == "block counted in range":
		scale = backend.AttentionScale(y.model, b-y.config.FirstBlock)
	case y.fault == "window counted in range":
		window = arch.Window(y.model.Window).Of(b - y.config.FirstBlock)
	case y.fault == "window one too wide" && window > 0:
		window++
	}
	var past [][]float32
	for p := position; p >= 0 && (window == 0 || len(past) < window); p-- {
		if past = append(past, y.kv[place(p)]); past[len(past)-1] == nil {
			past[len(past)-1] = make([]float32, len(qkv))
		}
	}
	heads, size := y.model.Heads, y.model.HeadSize()
	kvHeads := (len(qkv)/size - heads) / 2
	attended, scores := make([]float32, heads*size), make([]float32, len(past))
	for head := range heads {
		shared := head / (heads / kvHeads)
		if y.fault == "groups by remainder" {
			shared = head % kvHeads
		}
		for p := range scores {
			scores[p] = scale * dot(qkv[head*size:][:size], past[p][(heads+shared)*size:])
		}
		total := y.logSumExp(scores)
		for p, score := range scores {
			share := exp(score - total)
			for c, v := range past[p][(heads+kvHeads+shared)*size:][:size] {
				attended[head*size+c] += share * v
			}
		}
	}
	if stale := y.kv[place(position|(backend.PageSize-1))]; stale != nil && y.fault == "masks by multiplying" {
		attended[0] += 0 * stale[(heads+kvHeads)*size]
	}
	return attended
}

func (y *toy) activate(v float32) float32 {
	cubic := 1.5957691 * (v + 0.044715*v*v*v)
	switch a := y.model.Activation; {
	case y.fault == "tanh overflows":
		return v * exp(cubic) / (exp(cubic) + 1)
	case a == model.GELUTanh || y.fault == "one form of GELU":
		return v / (1 + exp(-cubic))
	case a == model.GELUErf:
		return v / 2 * float32(math.Erfc(float64(-v/math.Sqrt2)))
	case a == model.SiLU:
		return v / (1 + exp(-v))
	}
	return max(v, 0)
}

func (y *toy) norm(name string, x []float32, rms bool) []float32 {
	var mean, squares, variance float32
	n := float32(len(x))
	for _, v := range x {
		mean, squares = mean+v/n, squares+v*v/n
	}
	if rms && y.fault != "RMSNorm takes the mean off" {
		mean = 0
	}
	for _, v := range x {
		variance += (v - mean) * (v - mean) / n
	}
	if y.fault == "one-pass variance" {
		variance = squares - mean*mean
	}
	out, deviation := sum(x, nil), float32(math.Sqrt(float64(variance)+y.model.Epsilon))
	for i, gain := range y.w[name+".weight"][0] {
		out[i] = (out[i] - mean) / deviation * gain
	}
	return sum(out, y.row(name+".bias", 0))
}

func (y *toy) linear(name string, x []float32) []float32 {
	x, out := y.round(x, y.config.Weights), make([]float32, len(y.w[name+".weight"]))
	for o, weights := range y.w[name+".weight"] {
		out[o] = dot(x, weights)
	}
	return sum(out, y.row(name+".bias", 0))
}

// row returns nil if the model has no such tensor.
func (y *toy) row(name string, i int) []float32 {
	if y.w[name] == nil {
		return nil
	}
	return y.w[name][i]
}
