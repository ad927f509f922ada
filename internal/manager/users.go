package manager

import (
	"context"
	"maps"
	"slices"

	"tabletd/internal/catalog"
	"tabletd/internal/security"
)

// Login exchanges a password for a token.
func (m *Manager) Login(ctx context.Context, user string, password []byte) ([]byte, error) {
	if err := m.catalog.Refresh(ctx); err != nil {
		return nil, err
	}
	return m.authenticator.Login(ctx, m.catalog.Meta(), user, password)
}

// Authenticate checks a token or the shared secret. Each call of a client begins
// with it or with Login, so both first catch up with what other servers have committed.
func (m *Manager) Authenticate(ctx context.Context, credential []byte) (security.Principal, error) {
	if err := m.catalog.Refresh(ctx); err != nil {
		return security.Principal{}, err
	}
	return m.authenticator.Authenticate(ctx, m.catalog.Meta(), credential)
}

// Users returns the names of all users, sorted.
func (m *Manager) Users() []string { return slices.Sorted(maps.Keys(m.catalog.Meta().Users)) }

// unlessSelf returns what it takes to do to a user what all may do to themselves.
func unlessSelf(who security.Principal, user string, need security.Need) security.Need {
	if who.Name() == user {
		return security.Anyone
	}
	return need
}

// findUser checks the caller first, so that only those who may ask learn who exists.
func findUser(meta *catalog.Meta, who security.Principal, name string, need security.Need) (*catalog.User, error) {
	if _, err := atSystem(meta, who, need); err != nil {
		return nil, err
	}
	if meta.Users[name] == nil {
		return nil, security.NoSuchUser(name)
	}
	return meta.Users[name], nil
}

// VerifyPassword reports whether a user exists and has this password.
func (m *Manager) VerifyPassword(ctx context.Context, who security.Principal, user string, password []byte) (bool, error) {
	p, err := atSystem(m.catalog.Meta(), who, unlessSelf(who, user, security.ToOperate))
	if err != nil {
		return false, err
	}
	if password == nil {
		return false, Invalidf("the password is absent")
	}
	return m.authenticator.Verify(ctx, p.meta, user, password)
}

// withPasswordHash hashes outside the catalog's lock, and only for a caller who
// may go on, then runs edit in a change.
func (m *Manager) withPasswordHash(ctx context.Context, who security.Principal, need security.Need, password []byte,
	edit func(meta *catalog.Meta, hash string) error,
) error {
	if _, err := atSystem(m.catalog.Meta(), who, need); err != nil {
		return err
	}
	if password == nil {
		return Invalidf("the password is absent")
	}
	hash, err := m.authenticator.Hash(ctx, who.Name(), password)
	if err != nil {
		return err
	}
	return m.catalog.Update(ctx, func(meta *catalog.Meta) error {
		if _, err := atSystem(meta, who, need); err != nil {
			return err
		}
		return edit(meta, hash)
	})
}

// CreateUser creates a user with no permissions.
func (m *Manager) CreateUser(ctx context.Context, who security.Principal, user string, password []byte) error {
	return m.withPasswordHash(ctx, who, security.ToCreateUser, password, func(meta *catalog.Meta, hash string) error {
		return security.AddUser(meta, user, hash)
	})
}

// ChangePassword replaces a user's password, which ends its tokens.
func (m *Manager) ChangePassword(ctx context.Context, who security.Principal, user string, password []byte) error {
	need := unlessSelf(who, user, security.ToAlterUser)
	return m.withPasswordHash(ctx, who, need, password, func(meta *catalog.Meta, hash string) error {
		u := meta.EditUser(user)
		if u == nil {
			return security.NoSuchUser(user)
		}
		u.PasswordHash = hash
		return nil
	})
}

// DropUser deletes a user. Its grants die with its id, and are swept by [setGrant].
func (m *Manager) DropUser(ctx context.Context, who security.Principal, user string) error {
	return m.catalog.Update(ctx, func(meta *catalog.Meta) error {
		if _, err := findUser(meta, who, user, security.ToDropUser); err != nil {
			return err
		}
		if user == security.Root {
			return &security.Error{Code: security.PermissionDenied, User: who.Name(), Explanation: "The root user cannot be dropped"}
		}
		delete(meta.Users, user)
		return nil
	})
}

// Authorizations returns a user's, read-only.
func (m *Manager) Authorizations(who security.Principal, user string) ([][]byte, error) {
	u, err := findUser(m.catalog.Meta(), who, user, unlessSelf(who, user, security.ToReadAuthorizations))
	if err != nil {
		return nil, err
	}
	return u.Authorizations, nil
}

// SetAuthorizations replaces a user's.
func (m *Manager) SetAuthorizations(ctx context.Context, who security.Principal, user string, authorizations [][]byte) error {
	clean, cleanErr := security.CleanAuthorizations(authorizations)
	return m.catalog.Update(ctx, func(meta *catalog.Meta) error {
		if _, err := findUser(meta, who, user, security.ToAlterUser); err != nil {
			return err
		}
		if authorizations == nil {
			return Invalidf("the authorizations are absent: an empty set removes all")
		}
		meta.EditUser(user).Authorizations = clean
		return invalid(cleanErr)
	})
}

var (
	toGrant        = needs{security.ToGrantOnSystem, security.ToGrantOnNamespace, security.ToGrantOnTable}
	allPermissions = [...]catalog.Permissions{security.AllSystem, security.AllNamespace, security.AllTable}
)

// asPermissionError gives a missing scope the form that Accumulo's permission calls do.
func asPermissionError(who security.Principal, err error) error {
	switch KindOf(err) {
	case NamespaceNotFound:
		return &security.Error{Code: security.NamespaceDoesntExist, User: who.Name(), Explanation: err.Error()}
	case TableNotFound:
		return errorf(TableNotFound, "%v (TABLE_DOESNT_EXIST)", err)
	}
	return err
}

// HasPermission reports whether a user holds, on the scope itself, the
// permission that has a Thrift value.
func (m *Manager) HasPermission(who security.Principal, user string, scope Scope, value int64) (bool, error) {
	meta := m.catalog.Meta()
	u, err := findUser(meta, who, user, unlessSelf(who, user, security.ToAskPermissions))
	if err != nil {
		return false, err
	}
	p, err := scope.find(meta, who, needs{})
	if err != nil {
		return false, asPermissionError(who, err)
	}
	permission, err := security.Permission(value, allPermissions[scope.level])
	held := u.System
	switch scope.level {
	case namespaceLevel:
		held = security.OnNamespace(u, p.namespace)
	case tableLevel:
		held = security.OnTable(u, p.table)
	}
	return held&permission != 0, invalid(err)
}

// SetPermission grants or revokes the permission that has a Thrift value.
func (m *Manager) SetPermission(ctx context.Context, who security.Principal, user string, scope Scope, value int64, granted bool) error {
	return m.catalog.Update(ctx, func(meta *catalog.Meta) error {
		p, err := scope.findStored(meta, who, toGrant)
		if err != nil {
			return asPermissionError(who, err)
		}
		permission, err := security.Permission(value, allPermissions[scope.level])
		if err != nil {
			return invalid(err)
		}
		u := meta.Users[user]
		if u == nil {
			return security.NoSuchUser(user)
		}
		apply := func(held catalog.Permissions) catalog.Permissions {
			if granted {
				return held | permission
			}
			return held &^ permission
		}
		switch {
		case p.table != nil:
			setGrant(meta, meta.EditTable(p.table.ID).Grants, u.ID, apply(p.table.Grants[u.ID]))
		case p.namespace != nil:
			setGrant(meta, meta.EditNamespace(p.namespace.ID).Grants, u.ID, apply(p.namespace.Grants[u.ID]))
		case user == security.Root && !granted:
			return &security.Error{Code: security.PermissionDenied, User: who.Name(), Explanation: "The root user cannot lose a system permission"}
		default:
			meta.EditUser(user).System = apply(u.System)
		}
		return nil
	})
}

// setGrant also sweeps out the grants of dropped users, which may be in more
// records than the one write that drops a user could hold.
func setGrant(meta *catalog.Meta, grants map[catalog.UserID]catalog.Permissions, user catalog.UserID, held catalog.Permissions) {
	grants[user] = held
	live := make(map[catalog.UserID]bool, len(meta.Users))
	for _, u := range meta.Users {
		live[u.ID] = true
	}
	maps.DeleteFunc(grants, func(id catalog.UserID, held catalog.Permissions) bool { return held == 0 || !live[id] })
}
