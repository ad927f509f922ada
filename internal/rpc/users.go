package rpc

import (
	"context"

	"tabletd/internal/manager"
	"tabletd/internal/security"
	"tabletd/thrift/proxy"
)

// password returns nil if the properties have none.
func password(properties map[string]string) []byte {
	if given, ok := properties["password"]; ok {
		return append([]byte{}, given...)
	}
	return nil
}

func (h *proxyHandler) Login(ctx context.Context, user string, properties map[string]string) ([]byte, error) {
	given := password(properties)
	if given == nil {
		return nil, proxyError(&security.Error{Code: security.BadCredentials, User: user, Explanation: `The login properties lack "password"`})
	}
	token, err := h.manager.Login(ctx, user, given)
	return token, proxyError(err)
}

func (h *proxyHandler) AuthenticateUser(ctx context.Context, credential []byte, user string, properties map[string]string) (bool, error) {
	return ask(ctx, h, credential, func(who security.Principal) (bool, error) {
		return h.manager.VerifyPassword(ctx, who, user, password(properties))
	})
}

func (h *proxyHandler) CreateLocalUser(ctx context.Context, credential []byte, user string, password []byte) error {
	return h.do(ctx, credential, func(who security.Principal) error { return h.manager.CreateUser(ctx, who, user, password) })
}

func (h *proxyHandler) DropLocalUser(ctx context.Context, credential []byte, user string) error {
	return h.do(ctx, credential, func(who security.Principal) error { return h.manager.DropUser(ctx, who, user) })
}

func (h *proxyHandler) ListLocalUsers(ctx context.Context, credential []byte) ([]string, error) {
	return tell(ctx, h, credential, h.manager.Users)
}

func (h *proxyHandler) ChangeLocalUserPassword(ctx context.Context, credential []byte, user string, password []byte) error {
	return h.do(ctx, credential, func(who security.Principal) error { return h.manager.ChangePassword(ctx, who, user, password) })
}

func (h *proxyHandler) GetUserAuthorizations(ctx context.Context, credential []byte, user string) ([][]byte, error) {
	return ask(ctx, h, credential, func(who security.Principal) ([][]byte, error) { return h.manager.Authorizations(who, user) })
}

func (h *proxyHandler) ChangeUserAuthorizations(ctx context.Context, credential []byte, user string, authorizations [][]byte) error {
	return h.do(ctx, credential, func(who security.Principal) error { return h.manager.SetAuthorizations(ctx, who, user, authorizations) })
}

func (h *proxyHandler) grant(ctx context.Context, credential []byte, user string, scope manager.Scope, permission int64) error {
	return h.do(ctx, credential, func(who security.Principal) error {
		return h.manager.SetPermission(ctx, who, user, scope, permission, true)
	})
}

func (h *proxyHandler) revoke(ctx context.Context, credential []byte, user string, scope manager.Scope, permission int64) error {
	return h.do(ctx, credential, func(who security.Principal) error {
		return h.manager.SetPermission(ctx, who, user, scope, permission, false)
	})
}

func (h *proxyHandler) has(ctx context.Context, credential []byte, user string, scope manager.Scope, permission int64) (bool, error) {
	return ask(ctx, h, credential, func(who security.Principal) (bool, error) {
		return h.manager.HasPermission(who, user, scope, permission)
	})
}

func (h *proxyHandler) GrantSystemPermission(ctx context.Context, credential []byte, user string, p proxy.SystemPermission) error {
	return h.grant(ctx, credential, user, manager.SystemScope(), int64(p))
}

func (h *proxyHandler) RevokeSystemPermission(ctx context.Context, credential []byte, user string, p proxy.SystemPermission) error {
	return h.revoke(ctx, credential, user, manager.SystemScope(), int64(p))
}

func (h *proxyHandler) HasSystemPermission(ctx context.Context, credential []byte, user string, p proxy.SystemPermission) (bool, error) {
	return h.has(ctx, credential, user, manager.SystemScope(), int64(p))
}

func (h *proxyHandler) GrantNamespacePermission(ctx context.Context, credential []byte, user, namespace string, p proxy.NamespacePermission) error {
	return h.grant(ctx, credential, user, manager.NamespaceScope(namespace), int64(p))
}

func (h *proxyHandler) RevokeNamespacePermission(ctx context.Context, credential []byte, user, namespace string, p proxy.NamespacePermission) error {
	return h.revoke(ctx, credential, user, manager.NamespaceScope(namespace), int64(p))
}

func (h *proxyHandler) HasNamespacePermission(ctx context.Context, credential []byte, user, namespace string, p proxy.NamespacePermission) (bool, error) {
	return h.has(ctx, credential, user, manager.NamespaceScope(namespace), int64(p))
}

func (h *proxyHandler) GrantTablePermission(ctx context.Context, credential []byte, user, table string, p proxy.TablePermission) error {
	return h.grant(ctx, credential, user, manager.TableScope(table), int64(p))
}

func (h *proxyHandler) RevokeTablePermission(ctx context.Context, credential []byte, user, table string, p proxy.TablePermission) error {
	return h.revoke(ctx, credential, user, manager.TableScope(table), int64(p))
}

func (h *proxyHandler) HasTablePermission(ctx context.Context, credential []byte, user, table string, p proxy.TablePermission) (bool, error) {
	return h.has(ctx, credential, user, manager.TableScope(table), int64(p))
}
