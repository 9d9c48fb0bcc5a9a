package testserver

import "fmt"

// Nginx starts nginx as a load balancer that ends TLS, with the certificate and key in the named PEM
// files, and streams requests to the URL upstream. Its URL is https://. Its binary is in /usr/sbin on Debian.
func Nginx(t TB, upstream, certFile, keyFile string) *Server {
	t.Helper()
	s := newServer(t, "nginx")
	s.url = "https://" + s.addr
	s.launchNginx(fmt.Sprintf(balancerConfig, s.addr, certFile, keyFile, upstream))
	return s
}

// NginxCache starts nginx as a caching proxy that keeps its connections to the address upstream.
func NginxCache(t TB, upstream string) *Server {
	t.Helper()
	s := newServer(t, "nginx")
	s.url = "http://" + s.addr
	s.launchNginx(fmt.Sprintf(cacheConfig, upstream, s.addr))
	return s
}

func (s *Server) launchNginx(server string) {
	s.argv = append(s.argv, "-p", s.dir, "-c", s.writeFile("nginx.conf", nginxConfig, server), "-e", "stderr")
	s.Start()
}

// With no master process, killing nginx leaves no worker behind.
const nginxConfig = `
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
	access_log off;
	client_body_temp_path body;
	proxy_temp_path proxy;
	fastcgi_temp_path fastcgi;
	uwsgi_temp_path uwsgi;
	scgi_temp_path scgi;
	proxy_http_version 1.1;
	%s
}
`

const balancerConfig = `
client_max_body_size 0;
server {
	listen %s ssl;
	ssl_certificate %q;
	ssl_certificate_key %q;
	location / {
		proxy_pass %s;
		proxy_buffering off;
		proxy_request_buffering off;
		proxy_redirect off;
		proxy_set_header Host $http_host;
		proxy_set_header X-Forwarded-Proto $scheme;
		proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
	}
}`

const cacheConfig = `
sendfile on;
keepalive_requests 1000000000;
proxy_cache_path pages keys_zone=pages:8m;
upstream origin {
	server %s;
	keepalive 64;
	keepalive_requests 1000000000;
}
server {
	listen %s;
	location / {
		proxy_pass http://origin;
		proxy_cache pages;
		proxy_set_header Connection "";
	}
}`
