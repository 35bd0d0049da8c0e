"""Points 11 and 12, as far as the source shows them."""

import ast
import re

import pytest

from tests.test_layout import SOURCES

each_package = pytest.mark.parametrize(
    "package", sorted({path.parts[0] for path in SOURCES})
)

SETTERS = re.compile(
    r"""(keras|tf)\.(config|backend|mixed_precision|random|utils)\.(\w+\.)*
        (set_|enable_|disable_|run_functions|clear_session)\w*
    | (np\.)?random\.(seed|set_?state) | np\.(seterr|set_printoptions)
    | torch\.(manual_seed|set_\w+)
    | warnings\.(catch_warnings|simplefilter|filterwarnings|resetwarnings)
    | os\.(chdir|putenv|environ\.(update|setdefault|pop))""",
    re.VERBOSE,
)
WRITERS = re.compile(
    r""".*\.(write_text|write_bytes|tofile|touch|save_weights|savefig|to_csv|export)
    | np\.(save\w*|memmap|lib\.format\.open_memmap) | (json|pickle)\.dump
    | os\.(open|write|rename|replace) | shutil\.(copy\w*|move) | sqlite3\.connect
    | tempfile\.(mkstemp|\w*File) | h5py\.File | tf\.io\.(write_file|TFRecordWriter)
    | keras\.(saving|models)\.save_\w+ | .*(model|image|dataset)\.save""",
    re.VERBOSE,
)


def calls(tree):
    return [node for node in ast.walk(tree) if isinstance(node, ast.Call)]


def changes_a_setting(call):
    return bool(SETTERS.fullmatch(ast.unparse(call.func)))


def writes(call):
    name = ast.unparse(call.func)
    if not re.search(r"(\b|fd)open$|(GFile|ZipFile)$", name) or name == "os.open":
        return bool(WRITERS.fullmatch(name))
    given = [*call.args, *(keyword.value for keyword in call.keywords)]
    modes = [node.value for node in given if isinstance(node, ast.Constant)]
    return any(re.fullmatch(r"[wax][bt+]*|r[bt]?\+b?", str(mode)) for mode in modes)


def found(package, is_banned):
    return {
        (path.as_posix(), ast.unparse(call.func))
        for path, tree in SOURCES.items()
        if path.parts[0] == package
        for call in filter(is_banned, calls(tree))
    }


@each_package
def test_11_nothing_sets_a_process_wide_setting_even_for_a_while(package):
    # These set up a worker, which has a process of its own.
    allowed = {
        ("_core/data/to_tf_data.py", "np.random.seed"),
        ("search/_ray.py", "keras.config.set_dtype_policy"),
        ("search/_ray.py", "keras.config.set_image_data_format"),
        ("search/_ray.py", "os.environ.setdefault"),
    }
    assert found(package, changes_a_setting) - allowed == set()


@each_package
def test_12_only_the_store_writes_files(package):
    # SQLite has transactions of its own.
    others = found(package, writes) - {("text/_cache.py", "sqlite3.connect")}
    others -= {one for one in others if re.match(r"self\._(store|records)\.", one[1])}
    others -= {("search/_records.py", "self.save_weights")}
    # An override of Keras's method, which only fills in an argument.
    others -= {("uncertainty/_calibrated.py", "super().export")}
    assert {one for one in others if not one[0].startswith("_core/store/")} == set()


@pytest.mark.parametrize(
    ("line", "is_banned"),
    [
        ("open(path, 'w')", writes),
        ("path.open(mode='ab')", writes),
        ("path.write_text(text)", writes),
        ("np.savez(path, x)", writes),
        ("self.model.save(path)", writes),
        ("keras.utils.set_random_seed(0)", changes_a_setting),
        ("tf.config.experimental.enable_op_determinism()", changes_a_setting),
        ("warnings.catch_warnings()", changes_a_setting),
    ],
)
def test_those_bans_can_fail(line, is_banned):
    assert any(map(is_banned, calls(ast.parse(line))))
