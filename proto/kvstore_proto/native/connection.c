#define _GNU_SOURCE
#include "connection.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <time.h>

#include "grace.h"
#include "packed.h"

#define MAX_POLL_S 3600.0
#define PROGRESS_POLL_S 0.05

double monotonic_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

bool is_overdue(const struct connection *connection)
{
    return monotonic_s() >= connection->deadline_s;
}

void set_cork(const struct connection *connection, bool corked)
{
    setsockopt(connection->fd, IPPROTO_TCP, TCP_CORK, &(int){corked}, sizeof(int));
}

static int unacknowledged_bytes(const struct connection *connection)
{
    int size = 0;
    ioctl(connection->fd, SIOCOUTQ, &size);
    return size;
}

/* Megabytes can drain from the send buffer over a slow link before poll has anything to say, so that is watched too. */
int wait_to_retry(const struct connection *connection, enum direction direction)
{
    if (errno != EAGAIN)
        return errno == EINTR ? 0 : errno;
    struct pollfd watched = {.fd = connection->fd, .events = direction == SENDING ? POLLOUT : POLLIN};
    for (double grace_s; (grace_s = grace_left_s()) && !is_overdue(connection);)
        if (ppoll(&watched, 1, &(struct timespec){.tv_nsec = grace_s * 1e9}, NULL) > 0)
            return 0;
    double now_s = monotonic_s(), moved_s = now_s, most_s = connection->stall_s ? PROGRESS_POLL_S : MAX_POLL_S;
    for (int queued = -1; now_s < connection->deadline_s;) {
        double left_s = connection->deadline_s - now_s;
        int ready = poll(&watched, 1, (int)((left_s < most_s ? left_s : most_s) * 1000) + 1);
        if (ready > 0 || (ready < 0 && errno != EINTR))
            return ready < 0 ? errno : 0;
        now_s = monotonic_s();
        int before = queued;
        if ((queued = unacknowledged_bytes(connection)) < before)
            moved_s = now_s;
        else if (!ready && connection->stall_s && now_s - moved_s > connection->stall_s)
            break;
    }
    return ETIMEDOUT;
}

int move_some(const struct connection *connection, enum direction direction, struct iovec *pieces, size_t count,
              size_t *moved)
{
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = smaller(count, MAX_PIECES_PER_SYSCALL)};
    /* Checked before every attempt, since a sender that keeps bytes coming would never make us wait. */
    while (!is_overdue(connection)) {
        grace_left_s();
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
