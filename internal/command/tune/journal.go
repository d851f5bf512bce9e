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
type journal struct {
	folder   string
	key      tuning.Key
	workload tuning.Workload
	history
}

type generationFile struct {
	Version    int             `yaml:"version"`
	Key        tuning.Key      `yaml:"key"`
	Workload   tuning.Workload `yaml:"workload"`
	Generation int             `yaml:"generation"` // from 1
	Candidates []*trial        `yaml:"candidates"`
}

func (j *journal) name(generation int) string {
	return fmt.Sprintf("%s-%03d.yaml", j.workload, generation+1)
}

// openJournal reads what the folder holds of a workload, which may be nothing.
func openJournal(folder string, key tuning.Key, workload tuning.Workload) (*journal, error) {
	j, s := &journal{folder: folder, key: key, workload: workload}, newSpace(key, workload)
	foreign := func(t *trial) bool {
		return t == nil || !s.fits(t.Settings) || !maps.Equal(t.Settings, s.project(t.Settings))
	}
	for {
		var file generationFile
		name := j.name(len(j.history))
		switch err := tuning.ReadYAML(os.DirFS(folder), name, &file); {
		case errors.Is(err, fs.ErrNotExist):
			return j, nil
		case err != nil:
			return nil, fmt.Errorf("%s cannot be read; move it away, or use another folder: %w", filepath.Join(folder, name), err)
		case file.Key != key:
			return nil, fmt.Errorf("%s holds a search for another device, driver, model or version of the kernels "+
				"(%+v, not %+v); use another folder", folder, file.Key, key)
		case len(file.Candidates) == 0 || slices.ContainsFunc(file.Candidates, foreign):
			return nil, fmt.Errorf("%s does not hold candidates of this search; move it away, or use another folder", filepath.Join(folder, name))
		}
		j.history = append(j.history, file.Candidates)
	}
}

// save writes the generation that holds a trial.
func (j *journal) save(t *trial) error {
	generation := slices.IndexFunc(j.history, func(trials []*trial) bool { return slices.Contains(trials, t) })
	return tuning.WriteYAML(filepath.Join(j.folder, j.name(generation)), generationFile{
		Version: tuning.Version, Key: j.key, Workload: j.workload, Generation: generation + 1, Candidates: j.history[generation],
	})
}

// unfinished returns the trials of the last generation that have no result.
func (j *journal) unfinished() []*trial {
	if len(j.history) == 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(j.history[len(j.history)-1]), func(t *trial) bool { return !t.pending() })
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
