/* A session's part in an upgrade. To the server, the new program is the old one dialling again. */
#include "net/session/internal.h"

static void serialize_url(struct archive *archive, struct url *url)
{
	char text[URL_TEXT_MAX];
	struct failure ignored;

	memcpy(text, url->text, sizeof(text));
	archive_text(archive, text, sizeof(text));
	if (archive->is_loading)
		archive_expect(archive, !url_parse(url, text, &ignored));
	ARCHIVE(archive, url->address_count);
	if (archive_expect(archive, url->address_count && url->address_count <= URL_ADDRESSES_MAX))
		for (unsigned i = 0; i < url->address_count; i++)
			archive_address(archive, &url->addresses[i]);
}

static void serialize_path(struct archive *archive, struct session *session, struct path *path)
{
	ARCHIVE(archive, path->serial);
	if (!path->serial)
		return;
	serialize_url(archive, &path->url);
	ARCHIVE(archive, path->state);
	archive_expect(archive, path->state < PATH_STATE_COUNT);
	archive_text(archive, path->reason, sizeof(path->reason));
	ARCHIVE(archive, path->tentative);
	ARCHIVE(archive, path->failed_attempts);
	ARCHIVE(archive, path->was_connected);
	ARCHIVE(archive, path->reconnects);
	ARCHIVE(archive, path->adopts_depth);
	ARCHIVE(archive, path->met_server);
	archive_bytes(archive, &path->server, sizeof(path->server));
	archive_address(archive, &path->remote);
	if (!archive->is_loading)
		return;
	/* Dialling it again does not count as a reconnect. */
	if (path->state == PATH_CONNECTED) {
		path->state = PATH_CONNECTING;
		path->was_connected = false;
	}
	path->generation = ++session->generations;
	session->serials = MAX(session->serials, path->serial);
}

void session_serialize(struct archive *archive, struct session *session)
{
	archive_bytes(archive, &session->token, sizeof(session->token));
	archive_bytes(archive, &session->config.key, sizeof(session->config.key));
	archive_bytes(archive, &session->server, sizeof(session->server));
	ARCHIVE(archive, session->incarnation);
	ARCHIVE(archive, session->policy);
	ARCHIVE(archive, session->queue_depth);
	ARCHIVE(archive, session->transfer_max);
	archive_expect(archive, session->policy < POLICY_COUNT);
	archive_text(archive, session->rdma_problem, sizeof(session->rdma_problem));
	for (unsigned i = 0; i < session->config.lane_count; i++) {
		ARCHIVE(archive, session->lanes[i]->sequence);
		ARCHIVE(archive, session->lanes[i]->dials);
	}

	size_t count = archive_count(archive, NET_PATHS_MAX);

	for (size_t i = 0; i < count && archive_expect(archive, i < NET_PATHS_MAX); i++)
		serialize_path(archive, session, &session->paths[i]);
	if (archive->is_loading) {
		session->id = handshake_session_id(&session->token, session->target);
		session_wake_lanes(session);
	}
}

int session_check_saved_server(const struct session *session, struct failure *failure)
{
	if (session->incarnation & INCARNATION_OF_OLD_SERVER)
		return fail(failure, -EACCES, SERVER_IS_TOO_OLD);
	return 0;
}
