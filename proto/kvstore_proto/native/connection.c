#include "connection.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <time.h>

#include "packed.h"

#define MAX_POLL_MS 3600000

static double seconds_left(const struct connection *connection)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return connection->deadline_s - (now.tv_sec + now.tv_nsec * 1e-9);
}

bool is_overdue(const struct connection *connection)
{
    return seconds_left(connection) <= 0;
}

void set_cork(const struct connection *connection, bool corked)
{
    setsockopt(connection->fd, IPPROTO_TCP, TCP_CORK, &(int){corked}, sizeof(int));
}

int wait_to_retry(const struct connection *connection, enum direction direction)
{
    if (errno != EAGAIN)
        return errno == EINTR ? 0 : errno;
    double left_ms = seconds_left(connection) * 1000;
    if (left_ms <= 0)
        return ETIMEDOUT;
    struct pollfd watched = {.fd = connection->fd, .events = direction == SENDING ? POLLOUT : POLLIN};
    int ready = poll(&watched, 1, left_ms < MAX_POLL_MS ? (int)left_ms + 1 : MAX_POLL_MS);
    return ready < 0 && errno != EINTR ? errno : 0;
}

int move_some(const struct connection *connection, enum direction direction, struct iovec *pieces, size_t count,
              size_t *moved)
{
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = smaller(count, MAX_PIECES_PER_SYSCALL)};
    /* Checked before every attempt, since a sender that keeps bytes coming would never make us wait. */
    while (!is_overdue(connection)) {
        ssize_t result = direction == SENDING ? sendmsg(connection->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL)
                                              : recvmsg(connection->fd, &message, MSG_DONTWAIT);
        if (result >= 0) {
            *moved = result;
            return result ? 0 : ECONNRESET;
        }
        int error = wait_to_retry(connection, direction);
        if (error)
            return error;
    }
    return ETIMEDOUT;
}

int move_all(const struct connection *connection, enum direction direction, struct iovec *pieces, size_t count)
{
    for (size_t moved = 0;;) {
        for (; count && moved >= pieces->iov_len; pieces++, count--)
            moved -= pieces->iov_len;
        if (!count)
            return 0;
        *pieces = (struct iovec){(uint8_t *)pieces->iov_base + moved, pieces->iov_len - moved};
        int error = move_some(connection, direction, pieces, count, &moved);
        if (error)
            return error;
    }
}

int send_bytes(const struct connection *connection, const void *data, size_t size)
{
    return move_all(connection, SENDING, &(struct iovec){(void *)data, size}, 1);
}

int receive_bytes(const struct connection *connection, void *data, size_t size)
{
    return move_all(connection, RECEIVING, &(struct iovec){data, size}, 1);
}
