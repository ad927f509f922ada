// Package security authenticates users and says what they may do. Its records
// are in the catalog, and every answer is given against one [catalog.Meta].
//
// Invariants:
//   - Only a salted hash of a password is stored, and no token contains either.
//   - A token, and a [Principal] made from it, dies when its user's password
//     changes or the user is dropped.
//   - A failed login looks the same whether or not the user exists.
//   - Root has every system permission and cannot be dropped.
//
// Lock order: a user's turn at hashing, a hashing slot, Authenticator.mu.
package security
