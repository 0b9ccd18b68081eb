/* WebSocket load generator for a server on 127.0.0.1. Prints one JSON object.
 *
 *   wsload echo   PORT PATH CONNS BYTES SECONDS   one message in flight per connection
 *   wsload fanout PORT PATH CONNS BYTES SECONDS   one connection sends, all must receive
 *   wsload chat   PORT PATH CONNS BYTES SECONDS   all send and receive; one in flight per sender
 *   wsload hold   PORT PATH CONNS BYTES SECONDS   one round trip each, then stay idle
 *
 * It prints "ready" once every connection is open, starts at the next line on standard input, and
 * keeps the connections until that ends, so that opening and closing stay out of a measurement.
 * Messages are text; each reply is compared byte for byte with what was sent, except for the stamp
 * (sender and time) that starts a chat message. No extension is offered. Built with -DTLS, it speaks TLS.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

enum { MAX_SAMPLES = 1 << 22, SLACK = 4096, STAMP = 32 };
typedef struct { int fd; void *tls; size_t have; double sent_at; uint8_t *buf; } Conn;

#ifdef TLS
#include <openssl/ssl.h>
static int secure(Conn *c) {
    static SSL_CTX *context;
    if (!context) context = SSL_CTX_new(TLS_client_method());
    return SSL_set_fd(c->tls = SSL_new(context), c->fd) && SSL_connect(c->tls) == 1;
}
#define PUT(c, data, n) SSL_write((c)->tls, data, n)
#define GET(c, data, n) SSL_read((c)->tls, data, n)
#else
#define secure(c) 1
#define PUT(c, data, n) send((c)->fd, data, n, MSG_NOSIGNAL)
#define GET(c, data, n) read((c)->fd, data, n)
#endif

static size_t size, stamp_len, frame_len, samples;
static uint8_t *payload, *frame;
static float *latency;

static void die(const char *why) { fprintf(stderr, "wsload: %s\n", why); exit(1); }
static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}
static int by_value(const void *a, const void *b) {
    return (*(float *)a > *(float *)b) - (*(float *)a < *(float *)b);
}
static void send_all(Conn *c, const uint8_t *data, size_t n) {
    while (n) {
        ssize_t k = PUT(c, data, n);
        if (k <= 0) die("send failed");
        data += k, n -= k;
    }
}
static size_t encode(uint8_t *out, int opcode, const uint8_t *data, size_t n) {
    static const uint8_t mask[4] = {0x37, 0xfa, 0x21, 0x3d};
    size_t at = 2;
    out[0] = 0x80 | opcode;
    if (n < 126) out[1] = 0x80 | n;
    else if (n < 65536) out[1] = 0xfe, out[at++] = n >> 8, out[at++] = n;
    else { out[1] = 0xff; for (int s = 56; s >= 0; s -= 8) out[at++] = (uint64_t)n >> s; }
    memcpy(out + at, mask, 4), at += 4;
    for (size_t i = 0; i < n; i++) out[at + i] = data[i] ^ mask[i & 3];
    return at + n;
}
static void dial(Conn *c, int port, const char *path) {
    struct sockaddr_in to = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    struct timeval patience = {10, 0};
    int fd = c->fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    if (fd < 0 || connect(fd, (struct sockaddr *)&to, sizeof to)) die("cannot connect");
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    if (!secure(c)) die("TLS failed");
    char head[2048];
    int n = snprintf(head, sizeof head,
                     "GET %s HTTP/1.1\r\nHost: 127.0.0.1:%d\r\nUpgrade: websocket\r\n"
                     "Connection: Upgrade\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n"
                     "Sec-WebSocket-Version: 13\r\n\r\n", path, port);
    send_all(c, (uint8_t *)head, n);
    for (n = 0; n < 4 || memcmp(head + n - 4, "\r\n\r\n", 4);) {
        ssize_t k = GET(c, head + n, sizeof head - n);
        if (k <= 0) die("no handshake reply");
        n += k;
        if (n >= 12 && memcmp(head, "HTTP/1.1 101", 12)) die("handshake refused");
    }
}
static void record(double since) { if (samples < MAX_SAMPLES) latency[samples++] = now() - since; }
static void speak(Conn *c) {
    c->sent_at = now();
    if (stamp_len) {
        snprintf((char *)payload, STAMP, "%8d %22.9f", c->fd, c->sent_at);
        payload[STAMP - 1] = ' ';
        encode(frame, 1, payload, size);
    }
    send_all(c, frame, frame_len);
}
/* Times a chat message. A sender that hears its own speaks again. */
static void hear(Conn *c, char *stamp) {
    int sender = strtol(stamp, &stamp, 10);
    record(strtod(stamp, NULL));
    if (sender == c->fd) speak(c);
}
/* Reads once, answers pings, and returns how many whole messages arrived. */
static int pump(Conn *c) {
    ssize_t k = GET(c, c->buf + c->have, size + SLACK - c->have);
    if (k <= 0) die("server closed a connection");
    c->have += k;
    int messages = 0;
    while (c->have >= 2) {
        size_t n = c->buf[1] & 127, at = n == 126 ? 4 : n == 127 ? 10 : 2;
        if (c->have < at) break;
        if (at > 2) { n = 0; for (size_t i = 2; i < at; i++) n = n << 8 | c->buf[i]; }
        if (n > size + 125) die("reply is longer than the message");
        if (c->have < at + n) break;
        if (c->buf[0] == 0x89) {
            uint8_t pong[140];
            send_all(c, pong, encode(pong, 0xa, c->buf + at, n));
        } else if (c->buf[0] == 0x81 && n == size &&
                   !memcmp(c->buf + at + stamp_len, payload + stamp_len, n - stamp_len)) {
            if (stamp_len) hear(c, (char *)c->buf + at);
            messages++;
        } else die("reply differs from the message");
        c->have -= at + n;
        memmove(c->buf, c->buf + at + n, c->have);
    }
    return messages;
}

int main(int argc, char **argv) {
    if (argc != 7) die("usage: wsload echo|fanout|chat|hold PORT PATH CONNS BYTES SECONDS");
    int echo = !strcmp(argv[1], "echo"), fanout = !strcmp(argv[1], "fanout");
    int chat = !strcmp(argv[1], "chat"), hold = !strcmp(argv[1], "hold");
    int count = atoi(argv[4]), poller = epoll_create1(0), waiting = count;
    size = atol(argv[5]), stamp_len = chat ? STAMP : 0;
    if (size < stamp_len) die("a chat message has at least 32 bytes");
    payload = malloc(size), frame = malloc(size + 14), latency = malloc(MAX_SAMPLES * sizeof *latency);
    for (size_t i = 0; i < size; i++) payload[i] = 'a' + i % 26;
    frame_len = encode(frame, 1, payload, size);

    Conn *conns = calloc(count, sizeof *conns);
    for (Conn *c = conns; c < conns + count; c++) {
        dial(c, atoi(argv[2]), argv[3]), c->buf = malloc(size + SLACK);
        if (hold) for (speak(c); !pump(c);) {}
        epoll_ctl(poller, EPOLL_CTL_ADD, c->fd, &(struct epoll_event){EPOLLIN, {.ptr = c}});
    }
    puts("ready"), fflush(stdout);
    getchar();

    long messages = 0;
    double start = now(), seconds = atof(argv[6]);
    for (int i = 0; i < (echo || chat ? count : fanout); i++) speak(conns + i);
    while (now() - start < seconds) {
        struct epoll_event ready[256];
        int n = epoll_wait(poller, ready, 256, 50);
        for (int i = 0; i < n; i++) {
            Conn *c = ready[i].data.ptr;
            int got = pump(c);
            messages += got;
            if (got && echo) record(c->sent_at), speak(c);
            if (fanout && !(waiting -= got)) record(conns->sent_at), waiting = count, speak(conns);
        }
    }
    qsort(latency, samples, sizeof *latency, by_value);
    printf("{\"count\": %ld, \"seconds\": %.3f, \"p99_ms\": %.3f}\n", messages, now() - start,
           samples ? latency[samples * 99 / 100] * 1e3 : 0);
    fflush(stdout);
    while (getchar() != EOF) {}
}
