package etcdmember

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
)

// snapshotTimeout lets etcd's largest advised database, 8 GiB, through a link of 40 Mbit/s.
const snapshotTimeout = 30 * time.Minute

// Snapshot writes what etcdutl snapshot restore reads: the database, then its SHA-256.
func (c *Client) Snapshot(ctx context.Context, req Request, w io.Writer) error {
	seen, err := c.observe(ctx, req.withoutAskingMember())
	if err != nil {
		return err
	}
	remaining, err := seen.remainingEndpoint(req)
	if err != nil {
		return err
	}
	return c.call(ctx, remaining, snapshotTimeout, func(ctx context.Context, conn *grpc.ClientConn) error {
		stream, err := pb.NewMaintenanceClient(conn).Snapshot(ctx, &pb.SnapshotRequest{})
		if err != nil {
			return err
		}
		return copyVerified(w, func() ([]byte, error) {
			part, err := stream.Recv()
			return part.GetBlob(), err
		})
	})
}

func copyVerified(w io.Writer, next func() ([]byte, error)) error {
	hash := sha256.New()
	var tail []byte
	for {
		part, err := next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		if _, err := w.Write(part); err != nil {
			return err
		}
		tail = append(tail, part...)
		body := max(0, len(tail)-sha256.Size)
		hash.Write(tail[:body])
		tail = tail[body:]
	}
	if !bytes.Equal(hash.Sum(nil), tail) {
		return errors.New("the snapshot does not match its checksum")
	}
	return nil
}
