package simapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/kubernetes/scheme"
)

// Request is an API request, in RBAC's terms.
type Request struct {
	// Verb is get, list, watch, create, update, patch or delete.
	Verb                  string
	Group, Version        string
	Resource, Subresource string
	Namespace, Name       string
	// Host is the address that the client asked for.
	Host, Path string
	Query      url.Values
	Body       []byte
}

// IsWrite reports whether the request asks for a change.
func (r Request) IsWrite() bool {
	return !slices.Contains([]string{"get", "list", "watch"}, r.Verb) && !strings.HasPrefix(r.Resource, "selfsubject") && !r.isDryRun()
}

// isDryRun is simulated only for a create.
func (r Request) isDryRun() bool { return r.Verb == "create" && r.Query.Has("dryRun") }

// String is like "create pods/eviction default/web-1".
func (r Request) String() string {
	if r.Resource == "" {
		return r.Verb + " " + r.Path
	}
	if r.isDryRun() {
		r.Verb = "dry-run"
	}
	return strings.TrimSpace(r.Verb + " " + r.fullResource() + " " + strings.Trim(r.Namespace+"/"+r.Name, "/"))
}

// Decode reads the body, be it JSON or protobuf.
func (r Request) Decode(into runtime.Object) error {
	if _, _, err := scheme.Codecs.UniversalDeserializer().Decode(r.Body, nil, into); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	return nil
}

func (r Request) fullResource() string { return strings.TrimSuffix(r.Resource+"/"+r.Subresource, "/") }

func (r Request) groupResource() schema.GroupResource {
	return schema.GroupResource{Group: r.Group, Resource: r.Resource}
}

func parse(r *http.Request, body []byte) Request {
	req := Request{Host: r.Host, Path: r.URL.Path, Query: r.URL.Query(), Body: body, Verb: map[string]string{
		"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete",
	}[r.Method]}
	parts := strings.Split(strings.Trim(r.URL.Path, "/"), "/")
	switch {
	case len(parts) > 2 && parts[0] == "api":
		req.Version, parts = parts[1], parts[2:]
	case len(parts) > 3 && parts[0] == "apis":
		req.Group, req.Version, parts = parts[1], parts[2], parts[3:]
	default:
		return req
	}
	if len(parts) > 2 && parts[0] == "namespaces" && parts[2] != "status" {
		req.Namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "")
	req.Resource, req.Name, req.Subresource = parts[0], parts[1], parts[2]
	if req.Verb == "get" && req.Name == "" {
		req.Verb = "list"
		if req.Query.Get("watch") == "true" {
			req.Verb = "watch"
		}
	}
	return req
}

// kinds holds every resource that client-go knows.
var kinds = sync.OnceValue(func() map[schema.GroupVersionResource]kind {
	all := map[schema.GroupVersionResource]kind{}
	for k := range scheme.Scheme.AllKnownTypes() {
		if obj, _ := scheme.Scheme.New(k); obj != nil {
			if _, ok := obj.(object); ok {
				plural, _ := meta.UnsafeGuessKindToResource(k)
				all[plural] = k
			}
		}
	}
	return all
})

func blank(k kind) runtime.Object {
	obj, err := scheme.Scheme.New(k)
	must(err)
	obj.GetObjectKind().SetGroupVersionKind(k)
	return obj
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		Drop()
	}
	req := parse(r, body)
	s.mu.Lock()
	s.requests = append(s.requests, req)
	hooks := s.hooks
	s.mu.Unlock()

	serve := func(w http.ResponseWriter) {
		if err := s.serve(w, r, req); err != nil {
			Fail(w, err)
		}
	}
	for _, hook := range hooks {
		next := serve
		serve = func(w http.ResponseWriter) { hook(w, req, next) }
	}
	serve(w)
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request, req Request) error {
	switch req.Path {
	case "/readyz", "/livez", "/healthz":
		_, err := io.WriteString(w, "ok")
		return err
	case "/apis":
		w.Header().Set("Content-Type", runtime.ContentTypeJSON)
		_, err := io.WriteString(w, `{"kind": "APIGroupList", "apiVersion": "v1"}`)
		return err
	case "/version":
		w.Header().Set("Content-Type", runtime.ContentTypeJSON)
		return json.NewEncoder(w).Encode(version.Info{Major: "1", Minor: "34", GitVersion: "v1.34.0-simulated"})
	}
	k, ok := kinds()[req.groupResource().WithVersion(req.Version)]
	if !ok {
		return apierrors.NewNotFound(req.groupResource(), req.Path)
	}
	if review, ok := blank(k).(*authenticationv1.SelfSubjectReview); ok {
		review.Status.UserInfo.Username = "simulated"
		return reply(w, r, review)
	}
	if req.Resource == "selfsubjectaccessreviews" {
		review := blank(k).(*authorizationv1.SelfSubjectAccessReview)
		if err := req.Decode(review); err != nil {
			return err
		}
		review.Status.Allowed = review.Spec.ResourceAttributes == nil || !s.denies(*review.Spec.ResourceAttributes)
		return reply(w, r, review)
	}
	if s.denies(authorizationv1.ResourceAttributes{
		Verb: req.Verb, Group: req.Group, Resource: req.Resource, Subresource: req.Subresource, Namespace: req.Namespace, Name: req.Name,
	}) {
		return apierrors.NewForbidden(req.groupResource(), req.Name,
			fmt.Errorf("User %q cannot %s resource %q in API group %q", "simulated", req.Verb, req.fullResource(), req.Group)) //nolint:staticcheck // The real server's words.
	}
	if req.Verb == "watch" {
		return s.watch(w, r, k, req)
	}
	answer, err := s.apply(k, req, r.Header.Get("Content-Type"))
	if err != nil {
		return err
	}
	return reply(w, r, answer)
}

func (s *Server) denies(what authorizationv1.ResourceAttributes) bool {
	s.mu.Lock()
	deny := s.deny
	s.mu.Unlock()
	return deny != nil && deny(what)
}

func serializerFor(r *http.Request) runtime.SerializerInfo {
	mediaType := runtime.ContentTypeJSON
	if strings.HasPrefix(r.Header.Get("Accept"), runtime.ContentTypeProtobuf) {
		mediaType = runtime.ContentTypeProtobuf
	}
	info, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), mediaType)
	return info
}

func reply(w http.ResponseWriter, r *http.Request, obj runtime.Object) error {
	info := serializerFor(r)
	w.Header().Set("Content-Type", info.MediaType)
	if r.Method == http.MethodPost {
		w.WriteHeader(http.StatusCreated)
	}
	return info.Serializer.Encode(obj, w)
}

var statusType = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}

// Fail answers with an error of k8s.io/apimachinery/pkg/api/errors. Any other error is a 500.
func Fail(w http.ResponseWriter, err error) {
	failure := apierrors.NewInternalError(err)
	errors.As(err, &failure)
	status := failure.Status()
	status.TypeMeta, status.Status = statusType, metav1.StatusFailure
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		w.Header().Set("Retry-After", fmt.Sprint(status.Details.RetryAfterSeconds))
	}
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	w.WriteHeader(int(status.Code))
	_ = json.NewEncoder(w).Encode(status) // Only a client that has left makes this fail.
}
