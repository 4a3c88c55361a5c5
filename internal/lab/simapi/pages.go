package simapi

import (
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// snapshot is a list that is being read in pages. As on a real server, later writes do not show in it.
type snapshot struct {
	version string
	items   []object
}

// page returns the part of a list that a request asks for.
func (s *store) page(q query, req Request) ([]object, metav1.ListMeta, error) {
	limit, _ := strconv.Atoi(req.Query.Get("limit")) // It is absent for a whole list.
	var rest snapshot
	if token := req.Query.Get("continue"); token == "" {
		rest = snapshot{s.version(), s.find(q)}
	} else if rest = s.continued[token]; rest.items == nil {
		return nil, metav1.ListMeta{}, apierrors.NewBadRequest("continue key is not valid")
	}
	if limit <= 0 || len(rest.items) <= limit {
		return rest.items, metav1.ListMeta{ResourceVersion: rest.version}, nil
	}
	token := strconv.Itoa(len(s.continued))
	s.continued[token] = snapshot{rest.version, rest.items[limit:]}
	return rest.items[:limit], metav1.ListMeta{ResourceVersion: rest.version, Continue: token}, nil
}
