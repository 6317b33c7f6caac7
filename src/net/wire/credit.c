#include "net/wire/credit.h"

void credits_init(struct credits *credits, unsigned window, unsigned peer_window)
{
	REQUIRE(window >= 3 && peer_window >= 3);
	*credits = (struct credits){
		.window = window, .peer_window = peer_window, .available = peer_window};
}

bool credits_are_due(const struct credits *credits)
{
	return credits->available > 0 && credits->owed >= MAX(credits->window / 2, 2);
}

unsigned credits_spend(struct credits *credits)
{
	unsigned returned = credits->owed;

	REQUIRE(credits_can_send(credits));
	credits->available--;
	credits->owed = 0;
	return returned;
}

int credits_receive(struct credits *credits, unsigned returned)
{
	if (credits->owed == credits->window)
		return -ENOBUFS;
	if (returned > credits->peer_window - credits->available)
		return -ERANGE;
	credits->owed++;
	credits->available += returned;
	return 0;
}
