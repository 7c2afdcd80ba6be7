import io
import zipfile


def zipped(files, method=zipfile.ZIP_DEFLATED):
    """Return the bytes of an archive of `files`, which maps names or ZipInfos to contents."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", method, compresslevel=1) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()
