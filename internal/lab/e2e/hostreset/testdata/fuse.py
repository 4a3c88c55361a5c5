"""Mounts a file system in which every name is a directory. Stopped, it stands for a dead server."""

import ctypes
import os
import struct
import sys

LOOKUP, FORGET, GETATTR, INIT, INTERRUPT, BATCH_FORGET = 1, 2, 3, 26, 36, 42
ENOSYS = 38


def directory(node):
    return struct.pack("<6Q10I", node, 0, 0, 0, 0, 0, 0, 0, 0, 0o40755, 2, 0, 0, 0, 4096, 0)


device = os.open("/dev/fuse", os.O_RDWR)
options = f"fd={device},rootmode=40000,user_id=0,group_id=0,allow_other"
if ctypes.CDLL(None).mount(b"server", os.fsencode(sys.argv[1]), b"fuse.sshfs", 0, options.encode()):
    sys.exit("cannot mount")
while True:
    _, operation, unique, node = struct.unpack_from("<IIQQ", os.read(device, 1 << 21))
    if operation in (FORGET, INTERRUPT, BATCH_FORGET):
        continue
    # Nothing may be cached, so that every walk through the mount asks.
    reply = {
        INIT: struct.pack("<4I2HI", 7, 22, 0, 0, 0, 0, 4096),
        LOOKUP: struct.pack("<4Q2I", node + 1, 0, 0, 0, 0, 0) + directory(node + 1),
        GETATTR: struct.pack("<Q2I", 0, 0, 0) + directory(node),
    }.get(operation, b"")
    os.write(device, struct.pack("<IiQ", 16 + len(reply), 0 if reply else -ENOSYS, unique) + reply)
