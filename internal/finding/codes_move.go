package finding

// CopyLeft is the code of a partial copy that an undo could not remove.
const CopyLeft = "copy-left"

var moveKinds = []Kind{
	{CopyLeft, Notice, 0, "An undo could not remove the partial copy of a [volume](volumes.md) from the new host."},
}
