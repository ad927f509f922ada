package security

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/crypto/bcrypt"

	"tabletd/internal/catalog"
)

// Root is the user that every instance has.
const Root = "root"

const maxUserNameBytes = 1024

// MaxPasswordBytes limits a password that is set.
const MaxPasswordBytes = 64 << 10

var hashCost = bcrypt.DefaultCost

// UseCheapHashes is for a TestMain whose tests start many servers, and would
// otherwise spend most of their time on root's password.
func UseCheapHashes() { hashCost = bcrypt.MinCost }

// AddRoot adds the root user to a new instance.
func AddRoot(m *catalog.Meta, password string) error {
	if err := AddUser(m, Root, ""); err != nil {
		return err
	}
	m.EditUser(Root).System = AllSystem
	return SetPassword(m, Root, []byte(password))
}

// SetPassword replaces a user's password, which ends its tokens. Hashing is
// slow, so a running server uses [Authenticator.Hash] outside its change instead.
func SetPassword(m *catalog.Meta, user string, password []byte) error {
	if m.Users[user] == nil {
		return NoSuchUser(user)
	}
	if len(password) == 0 {
		return errors.New("the password is empty")
	}
	hash, err := hashNewPassword(password)
	if err != nil {
		return err
	}
	m.EditUser(user).PasswordHash = hash
	return nil
}

// AddUser adds a user with no permissions and no authorizations.
func AddUser(m *catalog.Meta, name, passwordHash string) error {
	if err := CheckUserName(name); err != nil {
		return err
	}
	if m.Users[name] != nil {
		return &Error{Code: UserExists, User: name, Explanation: "The user already exists"}
	}
	m.Users[name] = &catalog.User{ID: m.NewUserID(), Name: name, PasswordHash: passwordHash}
	return nil
}

// CheckUserName refuses a name that cannot be stored or shown.
func CheckUserName(name string) error {
	if name == "" || len(name) > maxUserNameBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("a user name must be 1 to %d bytes of UTF-8 text without control characters", maxUserNameBytes)
	}
	return nil
}

func hashNewPassword(password []byte) (string, error) {
	if len(password) > MaxPasswordBytes {
		return "", fmt.Errorf("the password has %d bytes, and the limit is %d", len(password), MaxPasswordBytes)
	}
	return hashPassword(password)
}

func hashPassword(password []byte) (string, error) {
	hash, err := bcrypt.GenerateFromPassword(condense(password), hashCost)
	return string(hash), err
}

func passwordMatches(hash string, password []byte) bool {
	return bcrypt.CompareHashAndPassword([]byte(hash), condense(password)) == nil
}

// condense makes all of a password count: bcrypt takes only 72 bytes. The key
// keeps leaked lists of plain SHA-256 sums from being of use.
func condense(password []byte) []byte {
	return base64.StdEncoding.AppendEncode(nil, sign([]byte("tabletd password"), password))
}

func sign(key []byte, parts ...[]byte) []byte {
	mac := hmac.New(sha256.New, key)
	for _, part := range parts {
		mac.Write(part)
	}
	return mac.Sum(nil)
}

// CleanAuthorizations returns a trimmed, sorted copy without repeats. It is
// never nil.
func CleanAuthorizations(given [][]byte) ([][]byte, error) {
	clean := make([][]byte, len(given))
	for i, authorization := range given {
		clean[i] = bytes.Clone(bytes.TrimFunc(authorization, func(r rune) bool { return r <= ' ' }))
		if len(clean[i]) == 0 {
			return nil, errors.New("an authorization is empty")
		}
	}
	slices.SortFunc(clean, bytes.Compare)
	return slices.CompactFunc(clean, bytes.Equal), nil
}

// CheckAuthorizations refuses any that u lacks. It relies on u's being stored
// as [CleanAuthorizations] leaves them.
func CheckAuthorizations(u *catalog.User, wanted [][]byte) error {
	for _, authorization := range wanted {
		if _, held := slices.BinarySearchFunc(u.Authorizations, authorization, bytes.Compare); !held {
			return &Error{Code: BadAuthorizations, User: u.Name, Explanation: "The user does not have the specified authorizations assigned"}
		}
	}
	return nil
}
