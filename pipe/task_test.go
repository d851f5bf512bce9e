package pipe

import (
	"errors"
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/model"
)

func TestBadJobsAreRefusedByName(t *testing.T) {
	one := []int32{1}
	sampling := func(s Sampling) Job { return Job{Prompt: one, Samples: 1, Sampling: s} }
	onFake(t, roomyLimits(), Config{Tokens: 40}, func(t *testing.T, p *Pipe, device *fake) {
		for says, job := range map[string]Job{
			"the prompt is empty":                   {Samples: 1},
			"prompt holds the token id 50":          {Prompt: []int32{1, 50}},
			"prompt holds the token id -1":          {Prompt: []int32{backend.LastPick}},
			"ScoreFrom is 2":                        {Prompt: one, ScoreFrom: 2},
			"ScoreFrom is -1":                       {Prompt: one, ScoreFrom: -1},
			"no Pooling 3":                          {Prompt: one, Pooling: 3},
			"Samples is -1":                         {Prompt: one, Samples: -1},
			"MaxTokens is -1":                       {Prompt: one, MaxTokens: -1},
			"SampleBelow is -1":                     {Prompt: one, SampleBelow: -1},
			"Top is 51":                             {Prompt: one, Top: 51},
			"EndTokens holds the token id 50":       {Prompt: one, EndTokens: []int32{50}},
			"Temperature is -1":                     sampling(Sampling{Temperature: -1}),
			"Temperature is NaN":                    sampling(Sampling{Temperature: math.NaN()}),
			"TopK is -1":                            sampling(Sampling{TopK: -1}),
			"TopP is 1.5":                           sampling(Sampling{TopP: 1.5}),
			"MinP is -0.5":                          sampling(Sampling{MinP: -0.5}),
			"RepetitionPenalty is -2":               sampling(Sampling{RepetitionPenalty: -2}),
			"PresencePenalty is +Inf":               sampling(Sampling{PresencePenalty: math.Inf(1)}),
			"FrequencyPenalty is NaN":               sampling(Sampling{FrequencyPenalty: math.NaN()}),
			"Bias holds the token id 50":            sampling(Sampling{Bias: map[int32]float64{50: 1}}),
			"Bias of token 3 is -Inf":               sampling(Sampling{Bias: map[int32]float64{3: math.Inf(-1)}}),
			"Allowed holds the token id 40; ids ru": sampling(Sampling{Allowed: []int32{40}}),
		} {
			if _, err := p.Run(t.Context(), job); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), says) {
				t.Errorf("got %v, want ErrInvalid with %q", err, says)
			}
		}
		_, err := p.Run(t.Context(), generation(0, 1025, 1))
		if !errors.Is(err, ErrTooLong) || !strings.Contains(err.Error(), "1025") || !strings.Contains(err.Error(), "1024") {
			t.Errorf("got %v, want ErrTooLong with both counts", err)
		}
		if calls, _ := device.history(); calls != "" {
			t.Errorf("the device was called: %s", calls)
		}
	})
}

func TestTheLowestLimitOnSampledIDsApplies(t *testing.T) {
	for _, c := range []struct{ config, job, want int }{
		{0, 0, 50}, {40, 0, 40}, {0, 30, 30}, {40, 30, 30}, {20, 30, 20}, {60, 70, 50},
	} {
		job := Job{Prompt: []int32{1}, Samples: 1, SampleBelow: c.job}
		task, err := newTask(job, model.Config{Vocab: 50, Context: 8}, Config{Tokens: c.config})
		if err != nil {
			t.Fatal(err)
		}
		if got := task.sampler.Sampled(50); got != c.want {
			t.Errorf("Config.Tokens %d and Job.SampleBelow %d allow %d ids, want %d", c.config, c.job, got, c.want)
		}
	}
}

func TestSamplingIsBroughtIntoTheDevicesRanges(t *testing.T) {
	for name, c := range map[string]struct {
		in   Sampling
		want backend.Sampler
	}{
		"greedy needs no filter": {Sampling{TopK: 5, TopP: 0.5, MinP: 0.5}, backend.Sampler{}},
		"tiny values stay on":    {Sampling{Temperature: 1e-45, TopP: 1e-60}, backend.Sampler{Temperature: 1e-20, TopP: 1e-20}},
		"near 1 stays on":        {Sampling{Temperature: 1, TopK: 39, TopP: 0.9999999}, backend.Sampler{Temperature: 1, TopK: 39, TopP: 0.9999999}},
		"keeping all is off":     {Sampling{Temperature: 1, TopK: 40, TopP: 1 - 1e-12, RepetitionPenalty: 1}, backend.Sampler{Temperature: 1}},
		"huge values stay finite": {
			Sampling{Temperature: 1e300, RepetitionPenalty: 1e-300, PresencePenalty: 1e300, FrequencyPenalty: -1e300},
			backend.Sampler{Temperature: 1e20, Repetition: 1e-9, Presence: 1e9, Frequency: -1e9},
		},
		"lists are sets of sampled ids": {
			Sampling{Bias: map[int32]float64{9: -1e300, 45: 1, 2: 0.5}, Allowed: []int32{7, 3, 7}},
			backend.Sampler{Bias: []backend.Bias{{Token: 2, Value: 0.5}, {Token: 9, Value: -1e9}}, Allowed: []int32{3, 7}},
		},
	} {
		c.in.Seed, c.want.Below = new(uint64(0)), 40
		if got, err := c.in.sampler(50, 40); err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, err, c.want)
		}
	}
}

func TestADrawnSeedIsReportedAndRepeatsTheText(t *testing.T) {
	onFake(t, roomyLimits(), Config{}, func(t *testing.T, p *Pipe, _ *fake) {
		job := Job{Prompt: prompt(0, 5), Samples: 2, MaxTokens: 10}
		a, _ := drain(mustRun(t, p, job))
		b, _ := drain(mustRun(t, p, job))
		job.Sampling.Seed = &a.Tokens[0].Seed
		if a.Tokens[0].Seed == b.Tokens[0].Seed || !reflect.DeepEqual(a, oracle(job, 1024)) {
			t.Errorf("two runs gave %+v and %+v", a.Tokens, b.Tokens)
		}
	})
}

func TestAJobIsCopied(t *testing.T) {
	onFake(t, roomyLimits(), Config{}, func(t *testing.T, p *Pipe, _ *fake) {
		job := generation(0, 40, math.MaxInt)
		job.EndTokens = []int32{8, 5}
		s := mustRun(t, p, job)
		clear(job.Prompt)
		clear(job.EndTokens)
		*job.Sampling.Seed = 0
		job = generation(0, 40, 0)
		job.EndTokens = []int32{8, 5}
		expect(t, s, job)
	})
}
