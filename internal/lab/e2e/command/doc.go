// Package command tests the noderemove command, and the executor beneath it, on the lab.
package command
