package recorder

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestQuantilesAreWithinOnePercentOfSorting(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, count := range []int{1, 2, 7, 100, 10_000} {
		for _, octaves := range []float64{5, 12, 62} {
			var h histogram
			all := make([]time.Duration, count)
			for i := range all {
				all[i] = time.Duration(math.Exp2(octaves*random.Float64())) - 1
				h.add(all[i])
			}
			slices.Sort(all)
			for _, percent := range []int{50, 99} {
				got, want := h.quantile(float64(percent)/100), all[(percent*count+99)/100-1]
				if (got - want).Abs() > want/100 {
					t.Errorf("percentile %d of %d values is %v, want %v", percent, count, got, want)
				}
			}
		}
	}
}
