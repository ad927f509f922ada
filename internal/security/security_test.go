package security

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/crypto/bcrypt"

	"tabletd/internal/catalog"
	"tabletd/thrift/proxy"
)

const rootPassword = "correct horse"

func TestMain(m *testing.M) {
	hashCost = bcrypt.MinCost
	os.Exit(m.Run())
}

func newMeta(t testing.TB) *catalog.Meta {
	m := &catalog.Meta{Instance: &catalog.Instance{ID: "instance", TokenKey: []byte("key")}, Users: map[string]*catalog.User{}}
	if err := AddRoot(m, rootPassword); err != nil {
		t.Fatal(err)
	}
	return m
}

func wantCode(t *testing.T, err error, code Code) {
	t.Helper()
	if e, ok := errors.AsType[*Error](err); !ok || e.Code != code || !strings.Contains(err.Error(), string(code)) {
		t.Errorf("got %v, want %s", err, code)
	}
}

func TestTokenSurvivesARestartButNotItsPassword(t *testing.T) {
	m := newMeta(t)
	token, err := NewAuthenticator("", Root).Login(t.Context(), m, Root, []byte(rootPassword))
	if err != nil || bytes.Contains(token, []byte(rootPassword)) || bytes.Contains(token, []byte(m.Users[Root].PasswordHash)) {
		t.Fatalf("token %q: %v", token, err)
	}
	restarted := NewAuthenticator("secret", Root)
	who, err := restarted.Authenticate(t.Context(), m, token)
	if err != nil || who.Name() != Root {
		t.Fatalf("after a restart: %v", err)
	}
	if err := SetPassword(m, Root, []byte(rootPassword)); err != nil {
		t.Fatal(err)
	}
	_, err = restarted.Authenticate(t.Context(), m, token)
	wantCode(t, err, BadCredentials)
	_, err = who.User(m)
	wantCode(t, err, BadCredentials)
}

func TestTokenOfADroppedUserStaysDead(t *testing.T) {
	m := newMeta(t)
	_ = AddUser(m, "a:b", "hash")
	token := newToken(m, m.Users["a:b"])
	who, err := checkToken(m, token)
	if err != nil {
		t.Fatal(err)
	}
	delete(m.Users, "a:b")
	for range 2 { // dropped, then made again with the very same hash
		_, err = checkToken(m, token)
		wantCode(t, err, BadCredentials)
		_, err = who.User(m)
		wantCode(t, err, BadCredentials)
		_ = AddUser(m, "a:b", "hash")
	}
}

func TestARememberedTokenIsCheckedAllTheSame(t *testing.T) {
	m := newMeta(t)
	_ = AddUser(m, "a", "hash")
	token := newToken(m, m.Users["a"])
	var cache tokenCache
	for range 2 {
		if who, err := cache.check(m, token); err != nil || who.Name() != "a" {
			t.Fatal(who, err)
		}
	}
	forged := bytes.Clone(token)
	forged[len(forged)-1]++
	_, err := cache.check(m, forged)
	wantCode(t, err, BadCredentials)
	m.Users["a"].PasswordHash = "another"
	_, err = cache.check(m, token)
	wantCode(t, err, BadCredentials)
}

func TestTokenFormat(t *testing.T) {
	m := newMeta(t)
	m.Users[Root].PasswordHash = "hash"
	token := newToken(m, m.Users[Root])
	const claim, signature = "tabletd-token:1:instance:1:root", "8e291a36bad4ad27e7e52a7eed363276433509d49e5fefccdaf8774628751315"
	if got := fmt.Sprintf("%s %x", token[:len(token)-32], token[len(token)-32:]); got != claim+" "+signature {
		t.Errorf("token %s", got)
	}
	_, err := checkToken(m, bytes.Replace(token, []byte(":1:instance"), []byte(":2:instance"), 1))
	if err == nil || !strings.Contains(err.Error(), `version "2"`) {
		t.Errorf("a newer token: %v", err)
	}
	m.Instance.ID = "another"
	_, err = checkToken(m, token)
	wantCode(t, err, InvalidInstanceID)
}

func FuzzOnlyTheTokenItselfPasses(f *testing.F) {
	m := newMeta(f)
	m.Users[Root].PasswordHash = "hash"
	token := newToken(m, m.Users[Root])
	for i := range token {
		flipped := bytes.Clone(token)
		flipped[i] ^= 1
		f.Add(flipped)
		f.Add(token[:i+1])
	}
	a := NewAuthenticator("", Root)
	f.Fuzz(func(t *testing.T, credential []byte) {
		if _, err := a.Authenticate(t.Context(), m, credential); (err == nil) != bytes.Equal(credential, token) {
			t.Errorf("%q: %v", credential, err)
		}
	})
}

func TestSharedSecret(t *testing.T) {
	m := newMeta(t)
	a := NewAuthenticator("secret", Root)
	who, err := a.Authenticate(t.Context(), m, []byte("secret"))
	if err != nil {
		t.Fatal(err)
	}
	_ = SetPassword(m, Root, []byte("another"))
	if _, err := who.User(m); err != nil {
		t.Errorf("a password change reached the shared secret: %v", err)
	}
	_, err = a.Authenticate(t.Context(), m, []byte("secre"))
	wantCode(t, err, PermissionDenied)
	_, err = NewAuthenticator("", Root).Authenticate(t.Context(), m, nil)
	wantCode(t, err, BadCredentials)
	_, err = NewAuthenticator("secret", "nobody").Authenticate(t.Context(), m, []byte("secret"))
	wantCode(t, err, BadCredentials)
}

func TestFailedLoginsLookAlike(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, a := newMeta(t), NewAuthenticator("", Root)
		long := bytes.Repeat([]byte("x"), 200)
		_ = SetPassword(m, Root, long)
		for _, user := range []string{Root, "nobody"} {
			start := time.Now()
			_, err := a.Login(t.Context(), m, user, long[:199])
			want := "Error BAD_CREDENTIALS for user " + user + " - Username or Password is Invalid"
			if took := time.Since(start); err == nil || err.Error() != want || took != failedLoginTime {
				t.Errorf("%s: %v after %v", user, err, took)
			}
		}
		start := time.Now()
		if _, err := a.Login(t.Context(), m, Root, long); err != nil || time.Since(start) != 0 {
			t.Errorf("the right password: %v after %v", err, time.Since(start))
		}
	})
}

func TestBusyHashingLocksNobodyOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, a := newMeta(t), NewAuthenticator("", Root)
		verify := func(user, password string, want bool, within time.Duration) {
			t.Helper()
			start := time.Now()
			if right, err := a.Verify(t.Context(), m, user, []byte(password)); right != want || err != nil || time.Since(start) > within {
				t.Errorf("%s with %q: %v, %v after %v", user, password, right, err, time.Since(start))
			}
		}
		occupy := func(d time.Duration) {
			for range cap(a.slots) {
				a.slots <- struct{}{}
				time.AfterFunc(d, func() { <-a.slots })
			}
		}
		occupy(5 * time.Second)
		verify(Root, rootPassword, true, 5*time.Second) // not yet remembered, so it waits

		occupy(time.Hour)
		verify(Root, rootPassword, true, time.Second)
		verify(Root, "wrong", false, time.Second)
		verify("nobody", "", false, time.Second)

		_ = SetPassword(m, Root, []byte("new"))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if right, _ := a.Verify(ctx, m, Root, []byte(rootPassword)); right {
			t.Error("a replaced password was still remembered")
		}
	})
}

func TestPermissionsHaveTheirThriftValues(t *testing.T) {
	for value := int64(-1); value < 70; value++ {
		for _, level := range []struct {
			name string
			all  catalog.Permissions
			need func(catalog.Permissions) Need
		}{
			{"System." + proxy.SystemPermission(value).String(), AllSystem, func(p catalog.Permissions) Need { return Need{System: p} }},
			{"Namespace." + proxy.NamespacePermission(value).String(), AllNamespace, func(p catalog.Permissions) Need { return Need{Namespace: p} }},
			{"Table." + proxy.TablePermission(value).String(), AllTable, func(p catalog.Permissions) Need { return Need{Table: p} }},
		} {
			p, err := Permission(value, level.all)
			if (err != nil) != strings.Contains(level.name, "UNSET") || err == nil && level.need(p).String() != level.name {
				t.Errorf("%s (%d) is %v: %v", level.name, value, level.need(p), err)
			}
		}
	}
}

// The text is written from Accumulo's rules, so it also checks each constant's bit.
func TestNeeds(t *testing.T) {
	for _, c := range []struct {
		need Need
		want string
	}{
		{ToRead, "T.READ N.READ"},
		{ToWrite, "T.WRITE N.WRITE"},
		{ToBulkImport, "T.BULK_IMPORT N.BULK_IMPORT"},
		{ToCreateTable, "N.CREATE_TABLE S.CREATE_TABLE"},
		{ToDropTable, "T.DROP_TABLE N.DROP_TABLE S.DROP_TABLE"},
		{ToManageTablets, "T.ALTER_TABLE N.ALTER_TABLE S.ALTER_TABLE S.SYSTEM"},
		{ToGrantOnTable, "T.GRANT N.GRANT N.ALTER_TABLE S.ALTER_TABLE"},
		{ToCreateNamespace, "S.CREATE_NAMESPACE"},
		{ToDropNamespace, "N.DROP_NAMESPACE S.DROP_NAMESPACE"},
		{ToGrantOnNamespace, "N.ALTER_NAMESPACE N.GRANT S.ALTER_NAMESPACE"},
		{ToGrantOnSystem, "S.GRANT"},
		{ToAskPermissions, "S.CREATE_USER S.DROP_USER S.ALTER_USER S.SYSTEM"},
	} {
		if got := strings.NewReplacer("Table.", "T.", "Namespace.", "N.", "System.", "S.", " or", "").Replace(c.need.String()); got != c.want {
			t.Errorf("%s, want %s", got, c.want)
		}
	}
}

func TestRootHasNoImplicitAccessToData(t *testing.T) {
	m := newMeta(t)
	root := m.Users[Root]
	ns := &catalog.Namespace{ID: catalog.DefaultNamespace}
	table := &catalog.Table{Namespace: ns.ID, Name: "t"}
	wantCode(t, ToRead.Check(m, root, ns, table), PermissionDenied)
	ns.Grants = map[catalog.UserID]catalog.Permissions{root.ID: NamespaceRead}
	if !ToRead.Allows(root, ns, table) || ToWrite.Allows(root, ns, table) || OnTable(root, table) != 0 {
		t.Error("a namespace's READ must allow reading, and nothing else")
	}
}

func TestAuthorizations(t *testing.T) {
	clean, err := CleanAuthorizations(bytes.Split([]byte(" b\t,a,b,\xff"), []byte(",")))
	if err != nil || string(bytes.Join(clean, []byte(","))) != "a,b,\xff" {
		t.Fatalf("%q, %v", clean, err)
	}
	if _, err := CleanAuthorizations([][]byte{[]byte(" ")}); err == nil {
		t.Error("a blank authorization was accepted")
	}
	u := &catalog.User{Name: "u", Authorizations: clean[:2]}
	if err := CheckAuthorizations(u, clean[1:2]); err != nil {
		t.Error(err)
	}
	wantCode(t, CheckAuthorizations(u, clean), BadAuthorizations)
}

func TestBadUsers(t *testing.T) {
	m := newMeta(t)
	for _, name := range []string{"", "a\n", "\xff", strings.Repeat("a", maxUserNameBytes+1)} {
		if AddUser(m, name, "hash") == nil {
			t.Errorf("%.10q was accepted", name)
		}
	}
	wantCode(t, AddUser(m, Root, "hash"), UserExists)
	wantCode(t, SetPassword(m, "nobody", []byte("x")), UserDoesntExist)
	if SetPassword(m, Root, nil) == nil {
		t.Error("an empty password was accepted")
	}
}

func BenchmarkAuthenticate(b *testing.B) {
	m, a := newMeta(b), NewAuthenticator("", Root)
	token := newToken(m, m.Users[Root])
	b.ReportAllocs()
	for b.Loop() {
		if _, err := a.Authenticate(b.Context(), m, token); err != nil {
			b.Fatal(err)
		}
	}
}
