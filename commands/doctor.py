"""`ipucli doctor`"""

from .shared import FORMAT, Format, print_json


def doctor(output_format: Format = FORMAT) -> None:
    """Show what this machine has, and what to install.

    The SDK, TensorFlow, launchers and devices, and the back end that `auto` would pick. Exits
    with 3 if that back end cannot run.
    """
    from ipucli.system.doctor import examine

    from .render.console import out
    from .render.summary import show_row

    parts, backend, fault = examine()
    if output_format is Format.JSON:
        found = {part.name.lower().replace(" ", "_"): part.found for part in parts}
        problem = fault and {"message": fault.message, "hint": fault.hint}
        print_json({"ok": not fault, "backend": backend, "problem": problem, "found": found})
    else:
        for name, what, needed_for in parts:
            show_row(out, name, what or (f"none ({needed_for})" if needed_for else "none"))
        out.say()
        show_row(
            out, "Back end", f"auto picks {backend}" + (", which cannot train" if fault else "")
        )
    if fault:
        raise fault
