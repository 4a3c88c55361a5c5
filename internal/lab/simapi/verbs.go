package simapi

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// apply carries out any request but a watch.
func (s *Server) apply(k kind, req Request, contentType string) (runtime.Object, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case req.Verb == "list":
		return s.list(k, req)
	case req.Verb == "create" && req.Name == "":
		return s.create(k, req)
	}
	old := s.get(k, req.Namespace, req.Name)
	switch {
	case old == nil:
		return nil, apierrors.NewNotFound(req.groupResource(), req.Name)
	case req.Verb == "get":
		return old, nil
	case req.Verb == "create" && req.fullResource() == "pods/eviction":
		return &metav1.Status{TypeMeta: statusType, Status: metav1.StatusSuccess}, s.evict(old.(*corev1.Pod), req)
	case req.Verb == "update":
		obj := blank(k).(object)
		if err := req.Decode(obj); err != nil {
			return nil, err
		}
		if obj.GetUID() != "" {
			if err := check(req, old, metav1.NewUIDPreconditions(string(obj.GetUID()))); err != nil {
				return nil, err
			}
		}
		return s.update(k, req, old, obj)
	case req.Verb == "patch":
		obj, err := patched(k, old, types.PatchType(contentType), req.Body)
		if err != nil {
			return nil, apierrors.NewBadRequest(err.Error())
		}
		return s.update(k, req, old, obj)
	case req.Verb == "delete":
		var options metav1.DeleteOptions
		if len(req.Body) > 0 {
			if err := req.Decode(&options); err != nil {
				return nil, err
			}
		}
		return old, s.delete(k, req, old, options)
	}
	return nil, apierrors.NewMethodNotSupported(req.groupResource(), req.Verb)
}

func queryOf(k kind, req Request) (query, error) {
	byLabel, labelErr := labels.Parse(req.Query.Get("labelSelector"))
	byField, fieldErr := fields.ParseSelector(req.Query.Get("fieldSelector"))
	if err := errors.Join(labelErr, fieldErr); err != nil {
		return query{}, apierrors.NewBadRequest(err.Error())
	}
	for _, term := range byField.Requirements() {
		if !fieldsOf(blank(k).(object)).Has(term.Field) {
			return query{}, apierrors.NewBadRequest("field label not supported: " + term.Field)
		}
	}
	return query{kind: k, namespace: req.Namespace, labels: byLabel, fields: byField}, nil
}

func (s *Server) list(k kind, req Request) (runtime.Object, error) {
	q, err := queryOf(k, req)
	if err != nil {
		return nil, err
	}
	found, page, err := s.page(q, req)
	if err != nil {
		return nil, err
	}
	var items []runtime.Object
	for _, obj := range found {
		items = append(items, obj)
	}
	list := blank(k.GroupVersion().WithKind(k.Kind + "List"))
	list.(metav1.ListInterface).SetResourceVersion(page.ResourceVersion)
	list.(metav1.ListInterface).SetContinue(page.Continue)
	return list, meta.SetList(list, items)
}

func (s *Server) create(k kind, req Request) (runtime.Object, error) {
	obj := blank(k).(object)
	if err := req.Decode(obj); err != nil {
		return nil, err
	}
	obj.SetNamespace(req.Namespace)
	obj.SetName(cmp.Or(obj.GetName(), obj.GetGenerateName()+rand.String(5)))
	obj.SetUID("")
	if s.get(k, req.Namespace, obj.GetName()) != nil {
		return nil, apierrors.NewAlreadyExists(req.groupResource(), obj.GetName())
	}
	switch pod, isPod := obj.(*corev1.Pod); {
	case req.isDryRun():
	case isPod:
		s.admit(pod)
	default:
		s.save(k, obj)
	}
	return obj, nil
}

func patched(k kind, old object, how types.PatchType, patch []byte) (object, error) {
	doc, err := json.Marshal(old)
	must(err)
	switch how {
	case types.MergePatchType:
		doc, err = jsonpatch.MergePatch(doc, patch)
	case types.StrategicMergePatchType:
		doc, err = strategicpatch.StrategicMergePatch(doc, patch, old)
	case types.JSONPatchType:
		var steps jsonpatch.Patch
		if steps, err = jsonpatch.DecodePatch(patch); err == nil {
			doc, err = steps.Apply(doc)
		}
	default:
		err = fmt.Errorf("%s is not simulated", how)
	}
	if err != nil {
		return nil, err
	}
	obj := blank(k).(object)
	return obj, json.Unmarshal(doc, obj)
}

func (s *Server) update(k kind, req Request, old, obj object) (runtime.Object, error) {
	if version := obj.GetResourceVersion(); version != "" && version != old.GetResourceVersion() {
		return nil, apierrors.NewConflict(req.groupResource(), req.Name, errors.New("the object has been modified"))
	}
	if obj.GetUID() != "" && obj.GetUID() != old.GetUID() {
		return nil, apierrors.NewInvalid(k.GroupKind(), req.Name,
			field.ErrorList{field.Invalid(field.NewPath("metadata", "uid"), obj.GetUID(), "field is immutable")})
	}
	obj.SetNamespace(req.Namespace)
	obj.SetUID(old.GetUID())
	obj.SetCreationTimestamp(old.GetCreationTimestamp())
	obj.SetDeletionTimestamp(old.GetDeletionTimestamp())
	obj.SetDeletionGracePeriodSeconds(old.GetDeletionGracePeriodSeconds())
	if grace := obj.GetDeletionGracePeriodSeconds(); grace != nil && *grace == 0 && len(obj.GetFinalizers()) == 0 {
		s.erase(k, old)
		return old, nil
	}
	s.save(k, obj)
	return obj, nil
}

func check(req Request, obj object, want *metav1.Preconditions) error {
	var err error
	switch {
	case want == nil:
	case want.UID != nil && *want.UID != obj.GetUID():
		err = fmt.Errorf("the UID in the precondition (%s) does not match the UID in record (%s)", *want.UID, obj.GetUID())
	case want.ResourceVersion != nil && *want.ResourceVersion != obj.GetResourceVersion():
		err = fmt.Errorf("the ResourceVersion in the precondition (%s) does not match the one in record", *want.ResourceVersion)
	}
	if err != nil {
		return apierrors.NewConflict(req.groupResource(), req.Name, err)
	}
	return nil
}

func (s *Server) delete(k kind, req Request, obj object, options metav1.DeleteOptions) error {
	if err := check(req, obj, options.Preconditions); err != nil {
		return err
	}
	var grace int64
	if pod, ok := obj.(*corev1.Pod); ok && pod.Spec.NodeName != "" && !finished(pod) {
		grace = *cmp.Or(options.GracePeriodSeconds, pod.Spec.TerminationGracePeriodSeconds, new(int64(corev1.DefaultTerminationGracePeriodSeconds)))
	}
	s.terminate(k, obj, grace)
	return nil
}

// terminate erases an object, or marks it if a grace period or a finalizer holds it.
func (s *Server) terminate(k kind, obj object, grace int64) {
	if grace == 0 && len(obj.GetFinalizers()) == 0 {
		s.erase(k, obj)
		return
	}
	if earlier := obj.GetDeletionGracePeriodSeconds(); earlier != nil && *earlier <= grace {
		return
	}
	obj = clone(obj)
	obj.SetDeletionTimestamp(new(metav1.NewTime(time.Now().Add(time.Duration(grace) * time.Second))))
	obj.SetDeletionGracePeriodSeconds(&grace)
	s.save(k, obj)
}
