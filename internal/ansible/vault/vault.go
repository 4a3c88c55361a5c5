// Package vault opens Ansible Vault's envelope, formats 1.1 and 1.2.
package vault

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"strings"
)

const (
	magic  = "$ANSIBLE_VAULT"
	rounds = 10000
	keyLen = 32
)

var (
	// ErrPassword means that the text was not encrypted with this password, or has been changed.
	ErrPassword = errors.New("the vault password is wrong, or the encrypted text was changed")
	// ErrDamaged means that no password could open the text.
	ErrDamaged = errors.New("the vault text is damaged or of an unknown format; encrypt it again with ansible-vault")
)

// Is reports whether text is encrypted.
func Is(text string) bool {
	return strings.HasPrefix(strings.TrimSpace(text), magic)
}

// Decrypt returns the content of an envelope.
func Decrypt(text, password string) ([]byte, error) {
	header, body, _ := strings.Cut(strings.TrimSpace(text), "\n")
	fields := strings.SplitN(strings.TrimSpace(header), ";", 4)
	if len(fields) < 3 || fields[0] != magic || fields[2] != "AES256" {
		return nil, ErrDamaged
	}
	var digits strings.Builder
	for field := range strings.FieldsSeq(body) {
		digits.WriteString(field)
	}
	inner, err := hex.DecodeString(digits.String())
	lines := strings.SplitN(string(inner), "\n", 4)
	if err != nil || len(lines) != 3 {
		return nil, ErrDamaged
	}
	var parts [3][]byte
	for i, line := range lines {
		if parts[i], err = hex.DecodeString(line); err != nil {
			return nil, ErrDamaged
		}
	}
	salt, sum, content := parts[0], parts[1], parts[2]

	keys, err := pbkdf2.Key(sha256.New, password, salt, rounds, 2*keyLen+aes.BlockSize)
	if err != nil {
		return nil, err
	}
	mac := hmac.New(sha256.New, keys[keyLen:2*keyLen])
	mac.Write(content)
	if !hmac.Equal(mac.Sum(nil), sum) {
		return nil, ErrPassword
	}
	block, err := aes.NewCipher(keys[:keyLen])
	if err != nil {
		return nil, err
	}
	cipher.NewCTR(block, keys[2*keyLen:]).XORKeyStream(content, content)

	// Ansible pads as PKCS #7 does, though CTR has no need of it.
	if len(content) == 0 || int(content[len(content)-1]) > len(content) {
		return nil, ErrDamaged
	}
	return content[:len(content)-int(content[len(content)-1])], nil
}
