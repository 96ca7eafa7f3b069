"""Lowercase header names, banners, greetings and closings in the main European languages."""

import re
from collections import defaultdict
from collections.abc import Iterable


def _split_phrases(phrases: str) -> set[str]:
    return {phrase.strip() for phrase in phrases.split(",")}


CAPITAL_PATTERN = "[A-ZÀ-ÞĀ-ŽА-Я]"
NAME_PATTERN = rf"{CAPITAL_PATTERN}(?:[\w'’-]{{1,30}}+\.?|\.)"  # one word of a name, or an initial


def build_alternation(phrases: Iterable[str]) -> str:
    """Build a case-insensitive, longest-first pattern of `phrases`, valid under `re.VERBOSE`."""
    # `re` tries alternatives in turn, so group them by initial, which must be a lowercase letter.
    suffixes_by_initial = defaultdict(list)
    for phrase in sorted(set(phrases), key=lambda phrase: (-len(phrase), phrase)):
        suffixes_by_initial[phrase[0]].append(re.escape(phrase[1:]))
    groups = (
        f"[{initial}{initial.upper()}](?i:{'|'.join(suffixes)})"
        for initial, suffixes in suffixes_by_initial.items()
    )
    return f"(?:{'|'.join(groups)})"


# Header field names
SENDER_FIELDS = _split_phrases(
    "from, von, de, da, van, från, fra, od, от, lähettäjä, expéditeur, mittente"
)
SUBJECT_FIELDS = _split_phrases(
    "subject, subj, betreff, objet, sujet, asunto, oggetto, assunto, onderwerp, ämne, emne, aihe, "
    "temat, předmět, тема"
)
SENT_FIELDS = _split_phrases(
    "sent, gesendet, envoyé, enviado, enviada, inviato, verzonden, skickat, sendt, lähetetty, "
    "wysłano, odesláno, отправлено"
)
OTHER_FIELDS = _split_phrases(
    "to, cc, bcc, date, importance, attachments, priority, when, where, an, datum, kopie, "
    "anlagen, wichtigkeit, à, pour, cci, para, fecha, a, data, aan, till, kopia, til, "
    "dato, vastaanottaja, do, dw, komu, кому, дата, копия"
)
# Only raw mail and news have these fields, and those that start with `RAW_FIELD_PREFIXES`.
RAW_FIELDS = _split_phrases(
    "message-id, received, return-path, delivered-to, delivery-date, mime-version, reply-to, "
    "in-reply-to, references, sender, errors-to, precedence, user-agent, organization, lines, "
    "newsgroups, path, xref, distribution, keywords, summary, followup-to, nntp-posting-host, "
    "article-i.d., originator, approved, expires, mailing-list, thread-index, thread-topic"
)
KNOWN_FIELDS = SENDER_FIELDS | SUBJECT_FIELDS | SENT_FIELDS | OTHER_FIELDS | RAW_FIELDS
RAW_FIELD_PREFIXES = ("x-", "content-", "list-", "dkim-", "arc-", "resent-", "authentication-")

REPLY_PREFIXES = _split_phrases("re, aw, sv, antw, r, res, odp, vs")
FORWARD_PREFIXES = _split_phrases("fw, fwd, wg, tr, rv, enc, i, vb, pd")

# The text between dashes above an earlier message
REPLY_BANNERS = _split_phrases(
    "original message, original appointment, reply message, reply separator, "
    "ursprüngliche nachricht, original-nachricht, originalnachricht, message d'origine, "
    "message original, mensaje original, messaggio originale, mensagem original, "
    "oorspronkelijk bericht, ursprungligt meddelande, oprindelig meddelelse, opprinnelig melding, "
    "oryginalna wiadomość, исходное сообщение"
)
FORWARD_BANNERS = _split_phrases(
    "forwarded, weitergeleitete nachricht, weitergeleitet von, message transféré, "
    "mensaje reenviado, messaggio inoltrato, mensagem encaminhada, doorgestuurd bericht, "
    "vidarebefordrat meddelande, пересылаемое сообщение, inline attachment follows"
)
# Apple Mail's banners, which have no dashes
FORWARD_INTRODUCTIONS = _split_phrases(
    "begin forwarded message, anfang der weitergeleiteten nachricht, début du message réexpédié, "
    "inicio del mensaje reenviado, inizio messaggio inoltrato, begin doorgestuurd bericht"
)
# A message of only these words is a forwarding note, without content.
FORWARD_NOTE_WORDS = set(
    "fyi fya fw fwd see below attached please pls forward forwarded forwarding for your the this "
    "info information message email mail e note zur zk siehe unten pour voir".split()
)

# "On Monday, Ann wrote:". In German, Dutch and the Nordic languages the name follows the verb.
ATTRIBUTION_PREFIXES = _split_phrases(
    "on, at, am, le, el, il, em, op, den, dne, w dniu, in article, in message, in a message"
)
VERBS_AFTER_NAME = _split_phrases("wrote, writes, écrit, escribió, scritto, escreveu, пишет")
VERBS_BEFORE_NAME = _split_phrases("schrieb, schreef, skrev, kirjoitti, napisał, napsal, написал")

GREETINGS = _split_phrases(
    "hi, hello, hey, hiya, greetings, good morning, good afternoon, good evening, good day, "
    "to whom it may concern, hallo, guten tag, guten morgen, moin, servus, bonjour, bonsoir, "
    "salut, hola, buenos días, buenas tardes, ciao, buongiorno, salve, olá, bom dia, boa tarde, "
    "hoi, hej, hei, dzień dobry, здравствуйте, привет, добрый день, sehr geehrte, sehr geehrter, "
    "sehr geehrtes"
)
# These are ordinary adjectives too, so they count only before a name in a letter.
SALUTATION_ADJECTIVES = _split_phrases(
    "dear, liebe, lieber, liebes, cher, chère, chers, estimado, estimada, estimados, gentile, "
    "prezado, prezada, prezados, beste, geachte, szanowny, szanowna, уважаемый, уважаемая"
)
ADDRESSEES = _split_phrases(
    "all, everyone, everybody, there, team, folks, guys, both, again, sir, sirs, madam, support, "
    "customer, customers, colleague, colleagues, friends, service, mr, mrs, ms, dr, prof, herr, "
    "frau, damen, herren, zusammen, madame, monsieur, tous, señor, señora, señores, todos, tutti"
)

# These are closings at any position in a line.
FORMAL_CLOSINGS = _split_phrases(
    "regards, kind regards, kindest regards, best regards, warm regards, warmest regards, "
    "best wishes, thanks and regards, thanks & regards, with kind regards, with best regards, "
    "yours sincerely, sincerely yours, yours faithfully, yours truly, mit freundlichen grüßen, "
    "mit freundlichen grüssen, freundliche grüße, viele grüße, beste grüße, liebe grüße, "
    "cordialement, bien cordialement, bien à vous, atentamente, saludos cordiales, "
    "cordiali saluti, distinti saluti, atenciosamente, met vriendelijke groet, "
    "met vriendelijke groeten, med vänliga hälsningar, med venlig hilsen, с уважением"
)
# These are closings only on a separate line, or before a name that ends the message.
PLAIN_CLOSINGS = _split_phrases(
    "rgds, sincerely, respectfully, best, all the best, cheers, thanks, thank you, thx, "
    "thanks so much, thanks a lot, thank you so much, thank you very much, "
    "many thanks, thanks again, thanks in advance, thank you in advance, take care, gruß, grüße, "
    "mfg, vg, lg, danke, vielen dank, merci, saludos, un saludo, gracias, saluti, grazie, "
    "obrigado, obrigada, groeten, mvh, pozdrawiam, спасибо"
)
# The footer that a mobile client adds, before one of `DEVICES`
DEVICE_NOTES = _split_phrases(
    "sent from my, get outlook for, sent from mail for, sent from yahoo, sent from outlook, "
    "von meinem, envoyé de mon, enviado desde mi, inviato da, enviado do meu, verstuurd vanaf mijn"
)
DEVICES = _split_phrases(
    "iphone, ipad, android, ios, blackberry, samsung, galaxy, phone, smartphone, mobile, windows"
)
