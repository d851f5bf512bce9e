package trace

import (
	"slices"
	"time"
)

// A TrackSet spreads slices that overlap over as few tracks as will hold them.
type TrackSet struct {
	writer *Writer
	group  Group
	name   string
	tracks []Track
	ends   []time.Duration // of each track's last slice
}

// TrackSet returns a set of tracks, which are added to the group as they are needed.
func (w *Writer) TrackSet(g Group, name string) *TrackSet {
	return &TrackSet{writer: w, group: g, name: name}
}

// Take returns a track that is free from start to end.
func (s *TrackSet) Take(start, end time.Duration) Track {
	i := slices.IndexFunc(s.ends, func(busyUntil time.Duration) bool { return busyUntil < start })
	if i < 0 {
		i = len(s.tracks)
		s.tracks = append(s.tracks, s.writer.Track(s.group, s.name))
		s.ends = append(s.ends, 0)
	}
	s.ends[i] = end
	return s.tracks[i]
}
