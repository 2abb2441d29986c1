// An HTTP/1.0 agent program. A loop waits for one enqueued message, repeats it, and ends.

#include <netinet/in.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int inbox[2], taken[2];

static void answer(int client, const char *route, const char *body) {
    char message[256] = "";
    if (!strcmp(route, "/register")) {
        dprintf(client, "HTTP/1.0 %d \r\n\r\n%s", strstr(body, "refuse") ? 400 : 200, body);
    } else if (!strcmp(route, "/schema")) {
        dprintf(client, "HTTP/1.0 200 OK\r\n\r\n{\"title\": \"echo\"}");
    } else if (!strcmp(route, "/dequeue")) {
        dprintf(client, "HTTP/1.0 200 OK\r\n\r\n{\"type\": \"empty\"}");
    } else if (!strcmp(route, "/enqueue")) {
        write(inbox[1], body, strlen(body));
        read(taken[0], message, 1);
        dprintf(client, "HTTP/1.0 200 OK\r\n\r\n{\"type\": \"delivered\"}");
    } else if (strstr(body, "exit")) {
        exit(1);
    } else if (strstr(body, "refuse")) {
        dprintf(client, "HTTP/1.0 503 Busy\r\n\r\nnot now");
    } else if (strstr(body, "garble")) {
        dprintf(client, "HTTP/1.0 200 OK\r\n\r\ndata: [1]\n\n");
    } else {
        dprintf(client, "HTTP/1.0 200 OK\r\n\r\n: hello\r\ndata: {\"its_own\":  1.0}\r\n\r\n");
        read(inbox[0], message, sizeof message - 1);
        write(taken[1], "", 1);
        dprintf(client, "data: %s\n\n", message);
    }
}

static void *serve(void *stream) {
    char line[256], route[256], body[256] = "";
    size_t length = 0;
    if (fgets(line, sizeof line, stream) && sscanf(line, "%*s %s", route) == 1) {
        while (fgets(line, sizeof line, stream) && *line != '\r') sscanf(line, "Content-Length: %zu", &length);
        if (length < sizeof body && fread(body, 1, length, stream) == length) answer(fileno(stream), route, body);
    }
    fclose(stream);
    return NULL;
}

int main(void) {
    struct sockaddr_in address = {AF_INET, htons(8080), {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0), yes = 1;
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    if (pipe(inbox) || pipe(taken) || bind(listener, (void *)&address, sizeof address) || listen(listener, 16)) return 1;
    for (pthread_t thread;;) pthread_create(&thread, NULL, serve, fdopen(accept(listener, NULL, NULL), "r"));
}
