"""`vibeasr minutes` finishes recorded meetings, and `vibeasr export` packs one for forwarding."""

from typing import Annotated

from typer import Argument, BadParameter, Option

from .options import Model, Url, WebhookUrl


def minutes(
    folder: Annotated[str | None, Argument(metavar="[DIR]", help="A meeting's folder.")] = None,
    pending: Annotated[
        str | None, Option(metavar="ROOT", help="Finish every unfinished meeting under ROOT.")
    ] = None,
    rename: Annotated[
        list[str] | None,
        Option(metavar="OLD=NEW", help="Rename a speaker, by name or id. Repeat it for more."),
    ] = None,
    url: Url = None,
    model: Model = None,
    offline_url: Annotated[
        str | None,
        Option(envvar="VIBEASR_OFFLINE_URL", help="Another server, with the offline model."),
    ] = None,
    llm_url: Annotated[
        str | None,
        Option(
            envvar="VIBEASR_LLM_URL",
            help="An OpenAI-compatible server, for the summary. Its key is VIBEASR_LLM_API_KEY.",
        ),
    ] = None,
    llm_model: Annotated[
        str | None, Option(envvar="VIBEASR_LLM_MODEL", help="The model that it should use.")
    ] = None,
    llm_context: Annotated[
        int | None,
        Option(metavar="TOKENS", help="Its context. By default VIBEASR_LLM_CONTEXT, or 8192."),
    ] = None,
    language: Annotated[str | None, Option(help="What the LLM writes in, such as German.")] = None,
    style: Annotated[str | None, Option(help="A further instruction for the LLM.")] = None,
    webhook: WebhookUrl = None,
) -> None:
    """Run or resume a recorded meeting's offline pass, and write its minutes."""
    if bool(folder) == bool(pending):
        raise BadParameter("give a meeting's folder, or --pending with a folder of meetings")
    if rename and pending:
        raise BadParameter("--rename applies to one meeting: give its folder")
    if any("=" not in each for each in rename or ()):
        raise BadParameter("write OLD=NEW", param_hint="--rename")
    if bool(llm_url) != bool(llm_model) or ((language or style) and not llm_url):
        raise BadParameter("a summary needs both --llm-url and --llm-model")
    from .finishing import MinutesCommand

    command = MinutesCommand(
        url, model, offline_url, llm_url, llm_model, llm_context, language, style, webhook
    )
    if folder:
        command.one(folder, dict(each.split("=", 1) for each in rename or ()))
    elif pending:
        command.pending(pending)


def export(
    folder: Annotated[str, Argument(metavar="DIR", help="A meeting's folder.")],
    file: Annotated[str, Argument(metavar="FILE.html", help="The page to write.")],
) -> None:
    """Write a meeting's page as one file, with its audio inside."""
    from ..notes.export import export_page

    export_page(folder, file)
    print(file)
