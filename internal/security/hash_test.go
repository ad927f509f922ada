package security

import (
	"testing"

	"golang.org/x/crypto/bcrypt"
)

// realHashCost is read before TestMain lowers it.
var realHashCost = hashCost

func TestPasswordsAreStoredAsSaltedBcrypt(t *testing.T) {
	first := newMeta(t).Users[Root].PasswordHash
	second, err := NewAuthenticator("", Root).Hash(t.Context(), Root, []byte(rootPassword))
	if err != nil || first == second {
		t.Errorf("one password gave the same hash twice: %v", err)
	}
	for _, hash := range []string{first, second} {
		if cost, err := bcrypt.Cost([]byte(hash)); err != nil || cost != hashCost {
			t.Errorf("cost %d: %v", cost, err)
		}
	}
	if realHashCost < 10 {
		t.Errorf("a server hashes at cost %d", realHashCost)
	}
}
