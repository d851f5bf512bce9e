package tune

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
)

// A journal is one workload's search, kept as a YAML file for each generation.
// A file is written when its generation is bred, and again after each result.
//
// A search may be resumed with another driver or other kernels, and times from before
// and after cannot be compared. Each file says what it was timed with. The journal's
// history holds only the generations since the last such change, and all ranking
// is done on that. The files from before are stale, and are never written again.
type journal struct {
	folder   string
	key      tuning.Key
	workload tuning.Workload
	history
	stale []history // one for each earlier driver and kernels, oldest first
}

type generationFile struct {
	Version    int             `yaml:"version"`
	Key        tuning.Key      `yaml:"key"`
	Workload   tuning.Workload `yaml:"workload"`
	Generation int             `yaml:"generation"` // from 1
	Candidates []*trial        `yaml:"candidates"`
}

// path returns the file of a generation, counted from 1.
func (j *journal) path(generation int) string {
	return filepath.Join(j.folder, fmt.Sprintf("%s-%03d.yaml", j.workload, generation))
}

// whole returns every generation, the stale ones too. It is for counting, not ranking.
func (j *journal) whole() history { return append(slices.Concat(j.stale...), j.history...) }

// generations returns the number of generations, and staleGenerations of those
// that come before the history.
func (j *journal) generations() int      { return len(j.whole()) }
func (j *journal) staleGenerations() int { return j.generations() - len(j.history) }

// openJournal reads what the folder holds of a workload, which may be nothing.
func openJournal(folder string, key tuning.Key, workload tuning.Workload) (*journal, error) {
	j := &journal{folder: folder, key: key, workload: workload}
	var timedWith tuning.Key // of j.history
	timeWith := func(next tuning.Key) {
		if next != timedWith && len(j.history) > 0 {
			j.stale, j.history = append(j.stale, j.history), nil
		}
		timedWith = next
	}
	for {
		file, err := j.read(j.generations() + 1)
		if errors.Is(err, fs.ErrNotExist) {
			timeWith(key)
			return j, nil
		} else if err != nil {
			return nil, err
		}
		timeWith(file.Key)
		j.history = append(j.history, file.Candidates)
	}
}

// read returns a generation whose candidates have every gene of today's space: one
// that has been added since gets its default.
func (j *journal) read(generation int) (file generationFile, err error) {
	path, s := j.path(generation), newSpace(j.key, j.workload)
	if err := tuning.ReadYAML(os.DirFS(j.folder), filepath.Base(path), &file); err != nil {
		return file, fmt.Errorf("%s cannot be read; move it away, or use another folder: %w", path, err)
	}
	if !file.Key.SameTarget(j.key) {
		return file, fmt.Errorf("%s holds a search for another device, model, precision or launch mode "+
			"(%+v, not %+v); use another folder", j.folder, file.Key, j.key)
	}
	// Other kernels may have had other constraints, so a stale candidate need not fit.
	foreign := func(t *trial) bool { return t == nil || file.Key == j.key && !s.holds(t.Settings) }
	if len(file.Candidates) == 0 || slices.ContainsFunc(file.Candidates, foreign) {
		return file, fmt.Errorf("%s does not hold candidates of this search; move it away, or use another folder", path)
	}
	for _, t := range file.Candidates {
		t.Settings = s.project(t.Settings)
	}
	return file, nil
}

// save writes the generation that holds a trial.
func (j *journal) save(t *trial) error {
	i := slices.IndexFunc(j.history, func(trials []*trial) bool { return slices.Contains(trials, t) })
	generation := j.staleGenerations() + i + 1
	return tuning.WriteYAML(j.path(generation), generationFile{
		Version: tuning.Version, Key: j.key, Workload: j.workload, Generation: generation, Candidates: j.history[i],
	})
}

// carriedOver returns the stale candidates that are worth timing again: the best so
// many, with those of later kernels first, and any that were never timed.
func (j *journal) carriedOver(best int) (candidates []tuning.Settings) {
	s := newSpace(j.key, j.workload)
	add := func(t *trial) {
		if s.fits(t.Settings) && !slices.ContainsFunc(candidates, func(c tuning.Settings) bool { return maps.Equal(c, t.Settings) }) {
			candidates = append(candidates, t.Settings)
		}
	}
	for _, h := range slices.Backward(j.stale) {
		for _, t := range h.ranked() {
			if t.succeeded() && len(candidates) < best {
				add(t)
			}
		}
	}
	if len(j.stale) > 0 {
		for _, t := range j.stale[len(j.stale)-1].unfinished() {
			add(t)
		}
	}
	return candidates
}

// find returns a candidate's trial, or nil.
func (j *journal) find(candidate tuning.Settings) *trial {
	for _, t := range j.all() {
		if maps.Equal(t.Settings, candidate) {
			return t
		}
	}
	return nil
}
