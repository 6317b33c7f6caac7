#include "cli/view/findings.h"

#include <stdarg.h>
#include <stdio.h>

void findings_add(struct findings *findings, const char *check, enum verdict verdict,
                  const char *cure, const char *format, ...)
{
	static const char *const words[] = {"ok", "warning", "failed"};
	static const enum style styles[] = {STYLE_GOOD, STYLE_WARNING, STYLE_BAD};
	char detail[1024];
	va_list arguments;

	REQUIRE((verdict == VERDICT_OK) == !cure);
	va_start(arguments, format);
	vsnprintf(detail, sizeof(detail), format, arguments);
	va_end(arguments);
	findings->failed |= verdict == VERDICT_FAILED;
	if (findings->json) {
		json_array_append_new(findings->json,
		                      json_pack("{ss ss so so}", "check", check, "result",
		                                words[verdict], "detail", json_text(detail), "cure",
		                                json_text(cure ? cure : "")));
		return;
	}
	page_line(&findings->page, styles[verdict], "%-8s %-9s%s", words[verdict], check, detail);
	if (cure)
		page_line(&findings->page, STYLE_PLAIN, "%18sCure: %s", "", cure);
}
