package rpc

import (
	"context"

	"tabletd/internal/config"
	"tabletd/internal/manager"
	"tabletd/internal/security"
	"tabletd/iterator"
	"tabletd/thrift/proxy"
)

// Each function for a scope is followed by the calls that share it.

func (h *proxyHandler) properties(ctx context.Context, credential []byte, scope manager.Scope) (map[string]string, error) {
	return ask(ctx, h, credential, func(who security.Principal) (map[string]string, error) {
		effective, _, err := h.manager.Properties(who, scope)
		return effective, err
	})
}

func (h *proxyHandler) GetTableProperties(ctx context.Context, credential []byte, table string) (map[string]string, error) {
	return h.properties(ctx, credential, manager.TableScope(table))
}

func (h *proxyHandler) GetNamespaceProperties(ctx context.Context, credential []byte, namespace string) (map[string]string, error) {
	return h.properties(ctx, credential, manager.NamespaceScope(namespace))
}

func (h *proxyHandler) GetSystemConfiguration(ctx context.Context, credential []byte) (map[string]string, error) {
	return h.properties(ctx, credential, manager.SystemScope())
}

func (h *proxyHandler) GetSiteConfiguration(ctx context.Context, credential []byte) (map[string]string, error) {
	return ask(ctx, h, credential, h.manager.SiteProperties)
}

func (h *proxyHandler) setProperty(ctx context.Context, credential []byte, scope manager.Scope, key, value string) error {
	return h.do(ctx, credential, func(who security.Principal) error {
		return h.manager.SetProperties(ctx, who, scope, manager.PropertyChange{Set: map[string]string{key: value}})
	})
}

func (h *proxyHandler) SetTableProperty(ctx context.Context, credential []byte, table, key, value string) error {
	return h.setProperty(ctx, credential, manager.TableScope(table), key, value)
}

func (h *proxyHandler) SetNamespaceProperty(ctx context.Context, credential []byte, namespace, key, value string) error {
	return h.setProperty(ctx, credential, manager.NamespaceScope(namespace), key, value)
}

func (h *proxyHandler) SetProperty(ctx context.Context, credential []byte, key, value string) error {
	return h.setProperty(ctx, credential, manager.SystemScope(), key, value)
}

func (h *proxyHandler) removeProperty(ctx context.Context, credential []byte, scope manager.Scope, key string) error {
	return h.do(ctx, credential, func(who security.Principal) error {
		return h.manager.SetProperties(ctx, who, scope, manager.PropertyChange{Unset: []string{key}})
	})
}

func (h *proxyHandler) RemoveTableProperty(ctx context.Context, credential []byte, table, key string) error {
	return h.removeProperty(ctx, credential, manager.TableScope(table), key)
}

func (h *proxyHandler) RemoveNamespaceProperty(ctx context.Context, credential []byte, namespace, key string) error {
	return h.removeProperty(ctx, credential, manager.NamespaceScope(namespace), key)
}

func (h *proxyHandler) RemoveProperty(ctx context.Context, credential []byte, key string) error {
	return h.removeProperty(ctx, credential, manager.SystemScope(), key)
}

func attachment(given *proxy.IteratorSetting, scopes []proxy.IteratorScope) (iterator.Setting, []iterator.Scope, error) {
	setting, err := settingFromProxy(given)
	if err != nil {
		return setting, nil, err
	}
	when, err := scopesFromProxy(scopes)
	return setting, when, err
}

func (h *proxyHandler) attachIterator(ctx context.Context, credential []byte, scope manager.Scope, given *proxy.IteratorSetting, scopes []proxy.IteratorScope) error {
	return h.do(ctx, credential, func(who security.Principal) error {
		setting, when, err := attachment(given, scopes)
		if err != nil {
			return err
		}
		return h.manager.AttachIterator(ctx, who, scope, setting, when)
	})
}

func (h *proxyHandler) AttachIterator(ctx context.Context, credential []byte, table string, given *proxy.IteratorSetting, scopes []proxy.IteratorScope) error {
	return h.attachIterator(ctx, credential, manager.TableScope(table), given, scopes)
}

func (h *proxyHandler) AttachNamespaceIterator(ctx context.Context, credential []byte, namespace string, given *proxy.IteratorSetting, scopes []proxy.IteratorScope) error {
	return h.attachIterator(ctx, credential, manager.NamespaceScope(namespace), given, scopes)
}

func (h *proxyHandler) checkIterator(ctx context.Context, credential []byte, scope manager.Scope, given *proxy.IteratorSetting, scopes []proxy.IteratorScope) error {
	return h.do(ctx, credential, func(who security.Principal) error {
		setting, when, err := attachment(given, scopes)
		if err != nil {
			return err
		}
		return h.manager.CheckIterator(who, scope, setting, when)
	})
}

func (h *proxyHandler) CheckIteratorConflicts(ctx context.Context, credential []byte, table string, given *proxy.IteratorSetting, scopes []proxy.IteratorScope) error {
	return h.checkIterator(ctx, credential, manager.TableScope(table), given, scopes)
}

func (h *proxyHandler) CheckNamespaceIteratorConflicts(ctx context.Context, credential []byte, namespace string, given *proxy.IteratorSetting, scopes []proxy.IteratorScope) error {
	return h.checkIterator(ctx, credential, manager.NamespaceScope(namespace), given, scopes)
}

func (h *proxyHandler) removeIterator(ctx context.Context, credential []byte, scope manager.Scope, name string, scopes []proxy.IteratorScope) error {
	return h.do(ctx, credential, func(who security.Principal) error {
		when, err := scopesFromProxy(scopes)
		if err != nil {
			return err
		}
		return h.manager.RemoveIterator(ctx, who, scope, name, when)
	})
}

func (h *proxyHandler) RemoveIterator(ctx context.Context, credential []byte, table, name string, scopes []proxy.IteratorScope) error {
	return h.removeIterator(ctx, credential, manager.TableScope(table), name, scopes)
}

func (h *proxyHandler) RemoveNamespaceIterator(ctx context.Context, credential []byte, namespace, name string, scopes []proxy.IteratorScope) error {
	return h.removeIterator(ctx, credential, manager.NamespaceScope(namespace), name, scopes)
}

func (h *proxyHandler) iterator(ctx context.Context, credential []byte, scope manager.Scope, name string, given proxy.IteratorScope) (*proxy.IteratorSetting, error) {
	return ask(ctx, h, credential, func(who security.Principal) (*proxy.IteratorSetting, error) {
		when, err := scopeFromProxy(given)
		if err != nil {
			return nil, err
		}
		setting, err := h.manager.Iterator(who, scope, name, when)
		return settingToProxy(setting), err
	})
}

func (h *proxyHandler) GetIteratorSetting(ctx context.Context, credential []byte, table, name string, given proxy.IteratorScope) (*proxy.IteratorSetting, error) {
	return h.iterator(ctx, credential, manager.TableScope(table), name, given)
}

func (h *proxyHandler) GetNamespaceIteratorSetting(ctx context.Context, credential []byte, namespace, name string, given proxy.IteratorScope) (*proxy.IteratorSetting, error) {
	return h.iterator(ctx, credential, manager.NamespaceScope(namespace), name, given)
}

func (h *proxyHandler) iterators(ctx context.Context, credential []byte, scope manager.Scope) (map[string][]proxy.IteratorScope, error) {
	return ask(ctx, h, credential, func(who security.Principal) (map[string][]proxy.IteratorScope, error) {
		found, err := h.manager.Iterators(who, scope)
		listed := make(map[string][]proxy.IteratorScope, len(found))
		for name, when := range found {
			listed[name] = each(when, scopeToProxy)
		}
		return listed, err
	})
}

func (h *proxyHandler) ListIterators(ctx context.Context, credential []byte, table string) (map[string][]proxy.IteratorScope, error) {
	return h.iterators(ctx, credential, manager.TableScope(table))
}

func (h *proxyHandler) ListNamespaceIterators(ctx context.Context, credential []byte, namespace string) (map[string][]proxy.IteratorScope, error) {
	return h.iterators(ctx, credential, manager.NamespaceScope(namespace))
}

func (h *proxyHandler) addConstraint(ctx context.Context, credential []byte, scope manager.Scope, class string) (int32, error) {
	return ask(ctx, h, credential, func(who security.Principal) (int32, error) {
		return h.manager.AddConstraint(ctx, who, scope, class)
	})
}

func (h *proxyHandler) AddConstraint(ctx context.Context, credential []byte, table, class string) (int32, error) {
	return h.addConstraint(ctx, credential, manager.TableScope(table), class)
}

func (h *proxyHandler) AddNamespaceConstraint(ctx context.Context, credential []byte, namespace, class string) (int32, error) {
	return h.addConstraint(ctx, credential, manager.NamespaceScope(namespace), class)
}

func (h *proxyHandler) removeConstraint(ctx context.Context, credential []byte, scope manager.Scope, number int32) error {
	return h.do(ctx, credential, func(who security.Principal) error {
		return h.manager.RemoveConstraint(ctx, who, scope, number)
	})
}

func (h *proxyHandler) RemoveConstraint(ctx context.Context, credential []byte, table string, number int32) error {
	return h.removeConstraint(ctx, credential, manager.TableScope(table), number)
}

func (h *proxyHandler) RemoveNamespaceConstraint(ctx context.Context, credential []byte, namespace string, number int32) error {
	return h.removeConstraint(ctx, credential, manager.NamespaceScope(namespace), number)
}

func (h *proxyHandler) constraints(ctx context.Context, credential []byte, scope manager.Scope) (map[string]int32, error) {
	return ask(ctx, h, credential, func(who security.Principal) (map[string]int32, error) {
		return h.manager.Constraints(who, scope)
	})
}

func (h *proxyHandler) ListConstraints(ctx context.Context, credential []byte, table string) (map[string]int32, error) {
	return h.constraints(ctx, credential, manager.TableScope(table))
}

func (h *proxyHandler) ListNamespaceConstraints(ctx context.Context, credential []byte, namespace string) (map[string]int32, error) {
	return h.constraints(ctx, credential, manager.NamespaceScope(namespace))
}

func (h *proxyHandler) canLoad(ctx context.Context, credential []byte, scope manager.Scope, class, asType string) (bool, error) {
	return ask(ctx, h, credential, func(who security.Principal) (bool, error) {
		return h.manager.CanLoad(ctx, who, scope, class, asType)
	})
}

func (h *proxyHandler) TestTableClassLoad(ctx context.Context, credential []byte, table, class, asType string) (bool, error) {
	return h.canLoad(ctx, credential, manager.TableScope(table), class, asType)
}

func (h *proxyHandler) TestNamespaceClassLoad(ctx context.Context, credential []byte, namespace, class, asType string) (bool, error) {
	return h.canLoad(ctx, credential, manager.NamespaceScope(namespace), class, asType)
}

func (h *proxyHandler) TestClassLoad(ctx context.Context, credential []byte, class, asType string) (bool, error) {
	return h.canLoad(ctx, credential, manager.SystemScope(), class, asType)
}

func (h *proxyHandler) GetLocalityGroups(ctx context.Context, credential []byte, table string) (map[string][]string, error) {
	return ask(ctx, h, credential, func(who security.Principal) (map[string][]string, error) {
		groups, err := h.manager.Groups(who, table)
		families := make(map[string][]string, len(groups))
		for _, g := range groups {
			families[g.Name] = each(g.Families, func(family []byte) string { return text(string(family)) })
		}
		return families, err
	})
}

func (h *proxyHandler) SetLocalityGroups(ctx context.Context, credential []byte, table string, families map[string][]string) error {
	return h.do(ctx, credential, func(who security.Principal) error {
		if families == nil {
			return absent("groups")
		}
		var groups []config.Group
		for name, names := range families {
			groups = append(groups, config.Group{Name: name, Families: each(names, func(family string) []byte { return []byte(family) })})
		}
		return h.manager.SetGroups(ctx, who, table, groups)
	})
}
