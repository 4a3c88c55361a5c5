"""collect: prints a piece of each private key and token on the host. search: prints the files that hold one of the pieces."""
import base64
import os
import re
import subprocess
import sys

# These are the host's own, and the kernel's.
SKIPPED = ("/proc", "/sys", "/dev", "/run/netns", "/etc/ssh")


def files():
    for directory, directories, names in os.walk("/"):
        # A container's root shows the image and its upper directory once more.
        directories[:] = [d for d in directories if os.path.join(directory, d) not in SKIPPED and d != "rootfs"]
        for name in names:
            path = os.path.join(directory, name)
            if os.path.isfile(path) and not os.path.islink(path):
                yield path


def keys(text):
    return re.findall(rb"-----BEGIN [A-Z ]*PRIVATE KEY-----\n([A-Za-z0-9+/=\n]+)-----END", text)


def pieces(text):
    found = [key.split()[len(key.split()) // 2] for key in keys(text)]
    for encoded in re.findall(rb"client-key-data: (\S+)", text):
        found += pieces(base64.b64decode(encoded))
    found += re.findall(rb"(?:token: [a-z0-9]{6}\.|secret: )([A-Za-z0-9+/=]{16,})", text)
    found += re.findall(rb"eyJ[\w-]+\.eyJ[\w-]+\.([\w-]{40})", text)
    return found


def encodings(piece):
    """The piece, and how it looks at each offset in base64."""
    return [piece] + [base64.b64encode(piece[i:])[:-4] for i in range(3)]


if sys.argv[1] == "collect":
    found = set()
    for path in files():
        # The base system has sample keys.
        if not path.startswith(("/usr/lib/", "/usr/share/")) and os.path.getsize(path) < 1 << 20:
            with open(path, "rb") as file:
                found.update(pieces(file.read()))
    print(b"\n".join(found).decode())
else:
    patterns = b"\n".join(e for piece in sys.stdin.buffer.read().split() for e in encodings(piece))
    grep = ["xargs", "-0", "grep", "-lsF", "-e", patterns]
    subprocess.run(grep, input="\0".join(files()).encode(), env={"LC_ALL": "C", "PATH": "/usr/bin"}, check=False)
