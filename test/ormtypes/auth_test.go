package ormtypes_test

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"io"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/oauth2"

	"github.com/lamina/lamina/codec"
)

func jwtTypes(t trial) {
	public, private, err := ed25519.GenerateKey(nil)
	check(t, err)
	signed := must(jwt.NewWithClaims(jwt.SigningMethodEdDSA, jwt.MapClaims{
		"sub": "42", "aud": []string{"shop"}, "exp": time.Now().Add(time.Hour).Unix(), "roles": []string{"admin"}, "org": map[string]any{"id": 7},
	}).SignedString(private))
	parse := func(claims jwt.Claims) *jwt.Token {
		return must(jwt.ParseWithClaims(signed, claims, func(*jwt.Token) (any, error) { return public, nil }))
	}
	type session struct {
		jwt.RegisteredClaims
		Roles []string       `json:"roles"`
		Org   map[string]any `json:"org"`
	}
	noOption(t, parse(jwt.MapClaims{}).Claims.(jwt.MapClaims))
	noOption(t, parse(new(jwt.RegisteredClaims)).Claims.(*jwt.RegisteredClaims))
	noOption(t, parse(new(session)).Claims.(*session))
	noOption(t, map[string]ed25519.PublicKey{"2026-01": public})
	noOption(t, &must(rsa.GenerateKey(rand.Reader, 1024)).PublicKey)

	localOnly(t, parse(jwt.MapClaims{}))
	localOnly(t, &must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)).PublicKey)
}

// answering starts a server that gives one answer to every request, and returns its URL.
func answering(t trial, contentType, body string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		io.WriteString(w, body)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func oauth2Types(t trial) {
	exchange := func(contentType, body string) *oauth2.Token {
		config := oauth2.Config{Endpoint: oauth2.Endpoint{TokenURL: answering(t, contentType, body)}}
		return must(config.Exchange(t.Context(), "code"))
	}
	keep := codec.Msgpack{Unexported: codec.Keep}
	for _, token := range []*oauth2.Token{
		oneLine(t, keep, exchange("application/json", `{"access_token": "a", "expires_in": 3600, "id_token": "who"}`)),
		stored(t, keep, exchange("application/x-www-form-urlencoded", "access_token=a&expires_in=3600&id_token=who")),
	} {
		if !token.Valid() || token.Extra("id_token") != "who" {
			t.Errorf("the token came back as %+v", token)
		}
	}

	config := &oauth2.Config{ClientID: "shop", Scopes: []string{"email"}, Endpoint: oauth2.Endpoint{
		DeviceAuthURL: answering(t, "application/json", `{"device_code": "d", "user_code": "u", "expires_in": 600, "interval": 5}`),
	}}
	noOption(t, must(config.DeviceAuth(t.Context())))
	oneLine(t, codec.Msgpack{Unexported: codec.Omit}, config)
}
