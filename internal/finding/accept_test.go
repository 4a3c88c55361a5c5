package finding

import "testing"

func TestWhatAcceptsALoss(t *testing.T) {
	loss := New(BarePod, "it has no controller").About("Pod shop/web")
	for item, want := range map[string]bool{
		"all": true, "bare-pod": true, "bare-pod:shop/web": true,
		"bare-pod:shop/web2": false, "bare-pod:web": false, "last-copy": false, "last-copy:shop/web": false,
	} {
		if err := CheckAcceptable(item); err != nil || loss.IsAmong([]string{item}) != want {
			t.Errorf("%s: accepted is not %t, or the error is %v", item, want, err)
		}
	}
	for _, item := range []string{"", "ALL", "all:shop/web", "barepod", "bare-pod:", "not-checked"} {
		if CheckAcceptable(item) == nil {
			t.Errorf("%q is taken for a loss", item)
		}
	}
}

func TestTheFlagAcceptsExactlyTheLossesAndIsSafeInAShell(t *testing.T) {
	err := &LossError{Losses: []Finding{
		New(BarePod, "x").About("Pod shop/web"), New(BarePod, "y").About("Pod shop/web"), New(LastCopy, "z").About("Ceph OSD rook/$(id)"),
	}}
	if got, want := err.Flag(), `--accept 'bare-pod:shop/web,last-copy:rook/$(id)'`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
