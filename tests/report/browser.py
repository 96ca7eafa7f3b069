"""A page object that drives the report in Chromium or Firefox through Selenium."""

import base64
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput
from selenium.webdriver.common.print_page_options import PrintOptions
from selenium.webdriver.remote.command import Command
from selenium.webdriver.support.ui import Select, WebDriverWait

# These settings disable the browsers' background network access.
CHROMIUM_ARGUMENTS = [
    "--headless",
    "--no-sandbox",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
FIREFOX_PREFERENCES = {
    "app.normandy.enabled": False,
    "app.update.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "services.settings.server": "data:,",
}


def find_executable(*names):
    """Find the first of `names`, or skip. Without a path, Selenium would try to download it."""
    for name in names:
        if path := shutil.which(name) or shutil.which(name, path=Path(sys.executable).parent):
            return path
    return pytest.skip(f"needs {names[0]}")


@contextmanager
def launch_browser(name):
    if name == "chromium":
        options = webdriver.ChromeOptions()
        service = webdriver.ChromeService(find_executable("chromedriver"))
        options.binary_location = find_executable("chromium", "google-chrome")
        options.arguments.extend(CHROMIUM_ARGUMENTS)
    else:
        options = webdriver.FirefoxOptions()
        service = webdriver.FirefoxService(find_executable("geckodriver"))
        options.binary_location = find_executable("firefox-esr", "firefox")
        options.add_argument("-headless")
        for preference in FIREFOX_PREFERENCES.items():
            options.set_preference(*preference)
    options.enable_bidi = True
    driver = (webdriver.Chrome if name == "chromium" else webdriver.Firefox)(options, service)
    try:
        # By default, each BiDi command polls for its reply every 0.1 s.
        driver.command_executor.client_config.websocket_interval = 0.005
        yield driver
    finally:
        # `driver.quit` first closes the BiDi socket, and can then wait 10 s for its reader thread.
        try:
            driver.execute(Command.QUIT)
        finally:
            driver.command_executor.close()
            service.stop()


class Page:
    """The browser's one tab. Every action waits until the charts are drawn."""

    def __init__(self, driver):
        self.driver, self.errors = driver, []
        driver.script.add_console_message_handler(self.errors.append)
        driver.script.add_javascript_error_handler(self.errors.append)

    def open(self, path, route="", width=1280):
        size = {"width": width, "height": 800}
        self.driver.browsing_context.set_viewport(self.driver.current_window_handle, size)
        self.driver.get(Path(path).absolute().as_uri() + (route and f"#{route}"))
        return self.wait_for_charts()

    def close(self):
        """Unload the page. Return its errors, messages and requests. An open dialog raises."""
        self.driver.switch_to.default_content()
        requests = self.evaluate(
            "performance.getEntriesByType('resource').map(entry => entry.name)"
        )
        if self.driver.name == "chrome":  # Only this log has Content-Security-Policy violations.
            self.errors += self.driver.get_log("browser")
        self.driver.execute_script("try { localStorage.clear() } catch {}")
        self.driver.get("about:blank")
        errors, self.errors[:] = [*self.errors, *requests], []
        return errors

    def evaluate(self, expression, *arguments):
        return self.driver.execute_script(f"return {expression}", *arguments)

    def wait_for_charts(self):
        self.evaluate("window.drawFigures?.()")
        return self

    def find_element(self, selector):
        return self.driver.find_element("css selector", selector)

    def evaluate_all(self, selector, expression):
        """Evaluate `expression` for each `node` that matches `selector`."""
        nodes = "[...document.querySelectorAll(arguments[0])]"
        return self.evaluate(f"{nodes}.map(node => ({expression}))", selector)

    def get_texts(self, selector):
        return self.evaluate_all(selector, "node.innerText ?? node.textContent")

    def get_text(self, selector):
        return self.get_texts(selector)[0]

    def count(self, selector):
        return len(self.evaluate_all(selector, "0"))

    def wait_for_text(self, selector, text):
        WebDriverWait(self.driver, 20, 0.02).until(lambda _: text in self.get_texts(selector))

    def move_pointer(self, target, kind="mouse", click=True):
        node = self.find_element(target) if isinstance(target, str) else target
        self.evaluate(
            "(arguments[0].scrollIntoView({block: 'center'}), new Promise(requestAnimationFrame))",
            node,
        )
        actions = ActionBuilder(self.driver, mouse=PointerInput(kind, kind), duration=0)
        actions.pointer_action.move_to(node)
        if click:
            actions.pointer_action.pointer_down().pointer_up()
        actions.perform()
        return self.wait_for_charts()

    def click(self, selector):
        return self.move_pointer(selector)

    def click_button(self, name, within="body"):
        predicate = "node.textContent.startsWith(arguments[1])"
        button = f"[...document.querySelectorAll(arguments[0])].find(node => {predicate})"
        return self.move_pointer(self.evaluate(button, f"{within} button", name))

    def send_keys(self, *keys):
        webdriver.ActionChains(self.driver, duration=0).send_keys(*keys).perform()
        return self.wait_for_charts()

    def fill(self, selector, text):
        self.driver.execute_script(
            """const [node, text] = arguments;
            node.focus();
            node.value = text;
            node.dispatchEvent(new Event("input"));""",
            self.find_element(selector),
            text,
        )
        return self.wait_for_charts()

    def select_option(self, selector, text):
        Select(self.find_element(selector)).select_by_visible_text(text)
        return self.wait_for_charts()

    def navigate(self, route):
        self.evaluate("navigate(arguments[0])", route)
        return self.wait_for_charts()

    def download(self, name, within="body"):
        """Click the button `name`, and return the bytes that it would download."""
        self.driver.execute_script("""window.savedBlob = new Promise(resolve => {
            HTMLAnchorElement.prototype.click = () => {};
            URL.createObjectURL = blob => (resolve(blob), "blob:");
        })""")
        self.click_button(name, within)
        return base64.b64decode(
            self.evaluate("savedBlob.then(blob => blob.bytes()).then(bytes => bytes.toBase64())")
        )

    def print_pdf(self):
        options = PrintOptions()
        options.set_page_size(PrintOptions.A4)
        return base64.b64decode(self.driver.print_page(options))
